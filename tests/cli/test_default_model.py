"""With no model named, the commands guard writes. A scripted server stands in for the model."""

import functools
import os
import sys

import pytest
from mcp import Client, StdioServerParameters

from tests.support.files import write
from tests.support.provider import call, calls

LAUNCHER = """
from kernlet import cli, connectors

connectors.LocalChat = lambda: connectors.OpenAIChat("m")
cli.main()
"""
TOOLS = """
from kernlet import kernel_function

@kernel_function(read_only=True)
def read():
    return "milk"

@kernel_function
def erase():
    open("erased", "w").close()
"""
GO = "template: go\nexecution_settings: {default: {function_choice_behavior: auto}}"
BOTH = calls(("notes-read", {}), ("notes-erase", {}))


@pytest.fixture
def unnamed(program, tmp_path):
    app = "from kernlet import Kernel\nkernel = Kernel('openai:m')"
    files = {"launch.py": LAUNCHER, "notes.py": TOOLS, "p/go.yaml": GO, "rows.jsonl": "{}"}
    write(tmp_path, files | {"app.py": app})
    return functools.partial(program, "launch.py", KERNLET_MODEL="")


@pytest.mark.parametrize(
    ("command", "input"), [(["ask", "Go"], ""), (["run", "p/go.yaml"], ""), (["chat"], "Go\n")]
)
def test_with_nobody_to_ask_only_reads_run(provider, unnamed, tmp_path, command, input):
    provider.script(BOTH)
    done = unnamed(*command, "-p", "notes.py", input=input)
    assert (done.stdout, provider.said[-2]) == ("ok\n", ("tool", "milk"))
    assert "read_only=True), or name a model: --model openai:gpt-5.6-sol" in done.stderr
    assert not (tmp_path / "erased").exists()


@pytest.mark.parametrize("options", [[], ["--thread", "t", "--store", "threads.db"]])
def test_chat_asks_about_a_write(provider, unnamed, tmp_path, options):
    provider.script(BOTH)
    done = unnamed("chat", "-p", "notes.py", *options, input="Go\ny\n")
    assert ("Run notes.erase()?" in done.stderr, "Run notes.read" in done.stderr) == (True, False)
    assert (tmp_path / "erased").exists()


@pytest.mark.parametrize("naming", [["--model", "local:"], ["--kernel", "app.py"]])
def test_a_named_model_is_not_guarded(provider, unnamed, tmp_path, naming):
    provider.script(BOTH)
    unnamed("ask", "Go", "-p", "notes.py", *naming)
    assert (tmp_path / "erased").exists()


@pytest.mark.parametrize(
    ("command", "replies"),
    [
        (["plan", "Go", "--yes"], ["{{notes-read}}{{notes-erase}}"]),
        (["plan", "Go", "--yes", "--stepwise"], ["A plan.", BOTH]),
        (["run", "p/go.yaml", "--batch", "rows.jsonl"], [BOTH]),
    ],
)
def test_plans_and_batches_do_not_write(provider, unnamed, tmp_path, command, replies):
    provider.script(*replies)
    done = unnamed(*command, "-p", "notes.py")
    assert ("read_only=True" in done.stderr, len(provider.replies)) == (True, 0)
    assert not (tmp_path / "erased").exists()


@pytest.mark.usefixtures("unnamed")
async def test_mcp_guards_the_embedded_model_and_not_the_client(provider, tmp_path):
    server = StdioServerParameters(
        command=sys.executable,
        args=["launch.py", "mcp", "notes.py", "p"],
        env=os.environ | {"OPENAI_BASE_URL": provider.url},
        cwd=tmp_path,
    )
    provider.script(call("notes-erase"))
    async with Client(server) as client:
        assert "needs approval" in (await client.call_tool("p-go", {})).content[0].text
        assert not (tmp_path / "erased").exists()
        await client.call_tool("notes-erase", {})
    assert (tmp_path / "erased").exists()
