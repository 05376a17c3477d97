import asyncio
import sys

import pytest

from kernlet import ArgumentError, ConfigurationError, FunctionError, Kernel, run_sync
from kernlet.errors import ApprovalRequired, FunctionTimeout, UnavailableError
from kernlet.plugins import mcp_plugin
from tests.plugins import peer
from tests.plugins.servers import is_running, serving
from tests.support.chats import AUTO, asking, outputs
from tests.support.provider import call, whole

COMMAND = [sys.executable, peer.__file__]


@pytest.fixture(scope="module")
def url():
    with serving(peer.build().streamable_http_app()) as origin:
        yield f"{origin}/mcp"


async def test_tools_over_stdio(provider, monkeypatch):
    monkeypatch.setenv("UNSHARED", "leaked")
    async with mcp_plugin(
        COMMAND, env={"A_KEY": "key-12345"}, fixed={"token": "token-123"}
    ) as plugin:
        assert (plugin.name, plugin.description) == ("test_peer", "For tests.")
        kernel, history = provider.kernel(plugins=[plugin]), asking()
        tree = {"size": "1", "branches": [{"size": 5}]}
        provider.script(call("test_peer-grow", tree=tree), call("test_peer-tell"))
        await kernel.chat(history, AUTO)
        grown, told = outputs(history)
        assert grown == '{"size":2,"branches":[{"size":5,"branches":[]}]}'
        assert told.endswith("[hidden] 321-nekot [hidden] None")
        assert plugin["tell"].metadata.parameters == ()
        pid = (await kernel.invoke("pid")).value
        hanging = asyncio.create_task(kernel.invoke("hang"))
        assert (await kernel.invoke("pid")).value == pid
    assert not is_running(pid)
    for late in (hanging, kernel.invoke("pid")):
        with pytest.raises(FunctionError, match=r"(?i)closed"):
            await late


async def test_tools_over_http(url):
    plugin = await mcp_plugin(url, "p", headers={"Authorization": "Bearer abc"}, exclude="die")
    kernel = Kernel(plugins=[plugin])
    assert (await kernel.invoke("p.whoami")).value == "[hidden] cba reraeB"
    picture = await kernel.invoke("p.picture")
    assert (picture.value, picture.text) == (b"\x89PNG", "[image/png, 4 bytes]")
    assert plugin["pid"].metadata.output_schema == {"type": "integer"} and "die" not in plugin
    with pytest.raises(ArgumentError, match=r"branches\[0\]: 'size' is a required"):
        await kernel.invoke("p.grow", tree={"size": 1, "branches": [{}]})
    plugin["hang"].timeout = 0.05
    with pytest.raises(FunctionTimeout):
        await kernel.invoke(plugin["hang"])
    await asyncio.create_task(plugin.aclose())  # not the task that opened it


def test_one_connection_serves_any_loop(url):
    with mcp_plugin(url, tools=["pid", "grow"], approval="writes") as plugin:
        kernel = Kernel(plugins=[plugin])
        assert (
            len({run(kernel.invoke("pid")).value for run in (asyncio.run, asyncio.run, run_sync)})
            == 1
        )
        with pytest.raises(ApprovalRequired):
            run_sync(kernel.invoke("grow", tree={"size": 1}))


async def test_a_server_that_dies_fails_its_calls():
    async with mcp_plugin(COMMAND) as plugin:
        for name in ("die", "pid"):
            with pytest.raises(FunctionError, match=r"(?i)closed"):
                await Kernel().invoke(plugin[name])


async def test_a_cancelled_start_leaves_no_child(tmp_path):
    file = tmp_path / "pid"
    opening = asyncio.ensure_future(
        mcp_plugin(["sh", "-c", "echo $$ > pid; exec sleep 600"], cwd=tmp_path)
    )
    while not (file.exists() and file.read_text()):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    opening.cancel()
    with pytest.raises(asyncio.CancelledError):
        await opening
    assert not is_running(int(file.read_text()))


async def test_a_server_that_cannot_be_used_is_explained(api, other, url, tmp_path):
    api.default = whole("", 307, Location=other.url)
    for server, options, problem in [
        ([tmp_path / "gone"], {}, "No such file"),
        ("sh -c 'exit 1'", {}, "(?i)closed"),
        ("sh -c 'cat >/dev/null'", {"timeout": 0.1}, "did not answer in 0.1 s"),
        (api.url, {"headers": {"X-Key": "k"}}, "(?i)redirect"),
    ]:
        with pytest.raises(UnavailableError, match=problem):
            await mcp_plugin(server, **options)
    assert other.lines == []
    with pytest.raises(ConfigurationError, match="Did you mean 'grow'"):
        await mcp_plugin(url, tools="grwo")
