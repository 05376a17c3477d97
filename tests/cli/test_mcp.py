import json
import os
import signal
import subprocess
import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.stdio import stdio_client

from tests.support.files import write

TOOLS = '''
import os, sys
from kernlet import FunctionError, kernel_function

print("loading")

@kernel_function
def add(a: int, b: int) -> int:
    """Add two numbers."""
    print("noise", end="", flush=True)
    os.write(1, b"raw noise")
    return a + b + len(sys.stdin.read())

@kernel_function
def fail(openly: bool):
    raise FunctionError("Try later.") if openly else ValueError("password")

@kernel_function(approval=True)
def pay():
    open("paid", "w").close()
'''
GREET = "template: Greet {{$who}} {{$how}}\ninput_variables: [{name: how, default: warmly}]"
COMMAND = [sys.executable, "-m", "kernlet", "mcp", "tools.py", "words", "--model", "openai:m"]


@pytest.fixture(autouse=True)
def _files(tmp_path):
    write(
        tmp_path,
        {
            "tools.py": TOOLS,
            "words/greet.yaml": GREET,
            "words/bill.yaml": "template: '{{tools.pay}}'",
        },
    )


async def test_the_official_client_uses_plugins_and_prompts(provider, tmp_path):
    environment = os.environ | {"OPENAI_BASE_URL": provider.url}
    server = StdioServerParameters(
        command=COMMAND[0], args=COMMAND[1:], env=environment, cwd=tmp_path
    )
    with (tmp_path / "log").open("w") as log:
        async with Client(stdio_client(server, log)) as client:

            async def call(name, **arguments):
                result = await client.call_tool(name, arguments)
                return result.is_error, result.content[0].text

            tools = {tool.name: tool for tool in (await client.list_tools()).tools}
            assert tools["tools-add"].input_schema["required"] == ["a", "b"]
            assert await call("tools-add", a=1, b="2") == (False, "3")
            assert await call("tools-add", a=1) == (
                True,
                "Error: Missing value for parameter 'b' of tools.add",
            )
            assert await call("tools-fail", openly=True) == (True, "Error: Try later.")
            assert await call("tools-fail", openly=False) == (True, "Error: the function failed.")
            for name in ("tools-pay", "words-bill"):
                assert "tools.pay needs approval" in (await call(name))[1]
            with pytest.raises(MCPError, match="needs approval"):
                await client.get_prompt("words-bill")
            with pytest.raises(MCPError, match="no tool"):
                await call("gone")
            assert await call("words-greet", who="Ann") == (False, "ok")
            assert provider.said == [("user", "Greet Ann warmly")]
            assert len((await client.list_prompts()).prompts) == 2
            prompt = await client.get_prompt("words-greet", {"who": "Bo"})
            assert prompt.messages[0].content.text == "Greet Bo warmly"
    assert not (tmp_path / "paid").exists()
    logged = (tmp_path / "log").read_text()
    assert all(text in logged for text in ("loading", "raw noise", "ValueError: password"))


@pytest.mark.parametrize("interrupted", [False, True])
def test_it_speaks_the_older_handshake_and_ends_when_told(provider, tmp_path, interrupted):
    hello = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    request = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"OPENAI_BASE_URL": provider.url}
    with subprocess.Popen(COMMAND, cwd=tmp_path, env=environment, **pipes) as process:
        print(json.dumps(request), file=process.stdin, flush=True)
        assert json.loads(process.stdout.readline())["result"]["serverInfo"]["name"] == "kernlet"
        if interrupted:
            process.send_signal(signal.SIGINT)
        else:
            process.stdin.close()
        assert (process.wait(60), process.stdout.read()) == (130 if interrupted else 0, "")
