import pytest

from tests.support.files import write
from tests.support.provider import call, calls

TOOLS = """
from kernlet import kernel_function

@kernel_function(approval=True)
def pay(amount: int):
    return f"paid {amount}"
"""


@pytest.fixture(autouse=True)
def _files(tmp_path):
    prompt = "template: go\nexecution_settings: {default: {function_choice_behavior: auto}}"
    write(tmp_path, {"bank.py": TOOLS, "go.yaml": prompt, "rows.jsonl": "{}"})


def test_chat_asks(provider, cli):
    provider.script(calls(*(("bank-pay", {"amount": n}) for n in (1, 2, 3))))
    done = cli("chat", "-p", "bank.py", input="Pay up\nY\nnot today\n\n")
    assert "Run bank.pay(amount=2)? [y/N" in done.stderr
    told = [text for role, text in provider.said if role == "tool"]
    assert [text[-10:] for text in told] == ["paid 1", " not today", "d not run."]


def test_with_nobody_to_ask_it_does_not_run(provider, cli):
    provider.script(call("bank-pay", amount=1), "ok", call("bank-pay", amount=1))
    assert cli("ask", "Pay", "-p", "bank.py", input="y\n").stdout == "ok\n"
    assert "was refused" in provider.said[-1][1]
    assert (
        "needs approval" in cli("run", "go.yaml", "-p", "bank.py", "--batch", "rows.jsonl").stdout
    )


def test_run_asks(provider, cli):
    provider.script(call("bank-pay", amount=1))
    cli("run", "go.yaml", "input=x", "-p", "bank.py", input="yes\n")
    assert provider.said[-1] == ("tool", "paid 1")
