from pathlib import Path

from kernlet import FunctionCall, run_sync
from kernlet.assistants import Assistant
from kernlet.functions.modules import plugin_from_file
from kernlet.testing import ScriptedChat

EXAMPLES = Path(__file__).parents[2] / "examples"
BANK = """
from kernlet import kernel_function

@kernel_function(approval=True)
def pay() -> str:
    return "paid"
"""


def test_a_thread_is_continued(provider, cli):
    cli("chat", "--thread", "mine", input="one\n")
    done = cli("chat", "--thread", "mine", "-s", "Say {{this}}", input="/clear\ntwo\n")
    assert (done.returncode, done.stdout) == (0, "ok\n")
    assert [text for _, text in provider.said] == ["Say {{this}}", "one", "ok", "two"]


def test_an_approval_that_another_process_left_is_asked_for(provider, cli, tmp_path):
    (tmp_path / "bank.py").write_text(BANK)
    bank, store = plugin_from_file(tmp_path / "bank.py"), tmp_path / "s.db"
    assistant = Assistant(ScriptedChat(FunctionCall("bank.pay")), plugins=[bank], store=store)
    run_sync(assistant.send("t", "Pay"))
    assert "still waiting" in cli("chat", "-t", "t", "-p", "bank.py", "--store", store).stderr
    done = cli("chat", "-t", "t", "-p", "bank.py", "--store", store, input="y\n")
    assert "Run bank.pay()?" in done.stderr
    assert provider.said[-1] == ("tool", "paid")


def test_an_assistant_from_a_file(provider, cli, tmp_path):
    done = cli("chat", "--assistant", EXAMPLES / "assistant.yaml", input="one\n/clear\ntwo\n")
    assert (done.returncode, done.stderr) == (0, "")
    assert [role for role, _ in provider.said] == ["system", "user"]
    assert "in English" in provider.said[0][1] and not list(tmp_path.iterdir())
