import json

import pytest

from tests.support.files import write
from tests.support.provider import Turn, call, whole

GREET = """\
description: Greets.
template: <message role="system">Be {{$mood}}.</message>{{$input}}
input_variables:
  - {name: mood, default: kind, description: How to be}
execution_settings: {default: {max_tokens: 9}}
"""


@pytest.fixture(autouse=True)
def _prompt(tmp_path):
    write(tmp_path, {"P/greet.yaml": GREET})


def test_run_streams_an_answer(provider, cli):
    done = cli("run", "P/greet.yaml", "mood=a=b", input="piped")
    assert (done.returncode, done.stdout, done.stderr) == (0, "ok\n", "")
    assert provider.said == [("system", "Be a=b."), ("user", "piped")]
    done = cli("run", "P/greet.yaml", 'input:={"a": [1]}', "mod=x")
    assert provider.said[1] == ("user", '{"a":[1]}')
    assert "no variable 'mod'. Did you mean 'mood'?" in done.stderr


def test_calls_that_a_prompt_leaves_to_its_caller_are_shown_and_not_run(provider, cli, tmp_path):
    settings = "{default: {function_choice_behavior: {auto_invoke: false}}}"
    write(tmp_path, {"P/add.yaml": f"template: Hi\nexecution_settings: {settings}"})
    provider.script(call("text-uppercase", input="a"))
    done = cli("run", "P/add.yaml", "--plugin", "text", "--json")
    assert (done.returncode, "none was run" in done.stderr) == (0, True)
    assert json.loads(done.stdout)["calls"] == [
        {"name": "text.uppercase", "arguments": {"input": "a"}}
    ]


def test_a_dry_run_needs_no_model(provider, cli):
    done = cli("run", "P/greet.yaml", "input=雨", "--dry-run", KERNLET_MODEL="")
    assert done.stdout == "[system]\nBe kind.\n[user]\n雨\n[settings]\nmax_tokens: 9\n"
    assert (done.stderr, provider.requests) == ("", [])


def test_a_batch_keeps_its_order_and_its_failures(provider, cli, tmp_path):
    def reply(body):
        text = body["messages"][1]["content"]
        if text == "refuse":
            return whole({"error": "no"}, 400)
        raw = Turn(text.upper()).render(body, 0)
        raw.parts.insert(0, 0.5 if text == "slow" else 0.0)
        return raw

    provider.default = reply
    rows = b'\xef\xbb\xbf{"input": "slow"}\r\n\r\n'
    rows += b'{"input": "refuse"}\n{}\nnot json\n"\xe9"\n{"input": "b"}'
    write(tmp_path, {"rows.jsonl": rows})
    done = cli("run", "P/greet.yaml", "mood=calm", "--batch", "rows.jsonl")
    records = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(r["line"], r.get("text")) for r in records] == [
        (1, "SLOW"),
        *((line, None) for line in (3, 4, 5, 6)),
        (7, "B"),
    ]
    assert "Missing value for parameter 'input'" in records[2]["error"]
    assert (done.returncode, done.stderr) == (1, "4 of 6 rows failed.\n")
    assert provider.said[0] == ("system", "Be calm.")


def test_check_gives_the_place_of_each_problem(cli, tmp_path):
    assert cli("check", "P").returncode == 0
    files = {
        "P/a.yaml": GREET.replace("$mood", "$mod").replace("system", "sytem"),
        "P/deep/B/skprompt.txt": "one\ntwo {{$x y}}",
        "P/deep/B/config.json": {"completion": {"temprature": 1}},
    }
    write(tmp_path, files)
    done = cli("check", "P")
    assert done.returncode == 1
    assert [line[:60] for line in done.stdout.splitlines()] == [
        "P/a.yaml:2:38: The variable 'mod' is not declared. Did you m",
        "P/a.yaml:2:26: 'sytem' is not a message's role. Did you mean",
        "P/deep/B/config.json:3:5: Unknown key 'temprature' is ignore",
        "P/deep/B/skprompt.txt:2:5: {{$x y}} is not a $variable, a 'l",
    ]


def test_functions_lists_parameters_and_schemas(cli):
    assert cli("functions", "P").stdout.splitlines() == [
        "P.greet -> string",
        "  Greets.",
        "    mood: string = 'kind'  How to be",
        "    input: string",
    ]
    first = json.loads(cli("functions", "math", "--json").stdout.splitlines()[0])
    assert (first["name"], first["input_schema"]["required"]) == ("math.add", ["input", "amount"])


def test_a_dry_run_does_not_blame_a_model_for_a_required_call(cli, tmp_path):
    settings = "execution_settings: {default: {function_choice_behavior: required}}"
    write(tmp_path, {"call.yaml": f"template: hi\n{settings}"})
    done = cli("run", "call.yaml", "--plugin", "math", "--dry-run", input="")
    assert 'function_choice: "required"' in done.stdout
    assert done.stderr == ""


def test_a_dry_run_has_placeholders_for_nested_answers(provider, cli, tmp_path):
    app = """
from kernlet import ChatHistory, Kernel

async def ask(kernel: Kernel):
    history = ChatHistory()
    history.add_user_message("hi")
    return (await kernel.chat(history)).text

kernel = Kernel("openai:m", plugins=[ask])
"""
    settings = "execution_settings: {default: {function_choice_behavior: required}}"
    files = {
        "app.py": app,
        "P/call.yaml": f"template: hi\n{settings}",
        "outer.yaml": "template: '{{P.call}} {{functions.ask}}'",
    }
    write(tmp_path, files)
    done = cli("run", "outer.yaml", "-k", "app.py", "-p", "P", "--dry-run")
    assert done.stdout.splitlines()[1] == "[a model's answer] [a model's answer]"
    assert (done.stderr, provider.requests) == ("", [])
