"""Servers that forget sessions, change their tools, or describe them badly."""

import asyncio
import json

import pytest
from aiohttp import web
from mcp import Client
from mcp.server.mcpserver import Context, MCPServer

from kernlet import ConfigurationError, FunctionCall, FunctionError, Kernel
from kernlet.assistants import Assistant
from kernlet.errors import KernelWarning
from kernlet.plugins import mcp_plugin, mcp_server
from kernlet.testing import ScriptedChat
from tests.plugins.servers import serving
from tests.support.chats import AUTO, asking, outputs

CHANGED = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
BROKEN = {"type": "object", "properties": {"token": {"$ref": "#/$defs/Gone"}}}


def tool(name, **more):
    return {"name": name, "inputSchema": {"type": "object"}} | more


def text(value):
    return {"type": "text", "text": value}


class Server:
    """Speaks the protocol of 2025, which has sessions."""

    def __init__(self):
        self.tools, self.next_tools = [tool("book")], None
        self.result = {"content": [text("done")]}
        self.sessions, self.opened, self.ran = set(), 0, []
        self.unknown_session, self.down, self.after_running = 404, False, None

    async def handle(self, request):
        message = await request.json()
        method, headers, events = message["method"], {}, []
        if self.down:
            return web.Response(status=503)
        if method == "initialize":
            self.opened += 1
            headers["Mcp-Session-Id"] = str(self.opened)
            self.sessions.add(str(self.opened))
            result = {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {"listChanged": True}},
                "serverInfo": {"name": "s", "version": "1"},
            }
        elif (session := request.headers.get("Mcp-Session-Id")) not in self.sessions:
            return web.Response(status=self.unknown_session if session else 400, text="No session")
        elif "id" not in message:
            return web.Response(status=202)
        elif method == "tools/list":
            result = {"tools": self.tools}
        else:
            self.ran.append(message["params"])
            result = self.result
            if self.after_running and (response := await self.after_running(request)) is not None:
                return response
            if self.next_tools is not None:
                self.tools, self.next_tools, events = self.next_tools, None, [CHANGED]
        events.append({"jsonrpc": "2.0", "id": message["id"], "result": result})
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events)
        return web.Response(text=body, content_type="text/event-stream", headers=headers)


@pytest.fixture
async def server():
    server, app = Server(), web.Application()
    app.router.add_post("/", server.handle)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    server.url = f"http://127.0.0.1:{runner.addresses[0][1]}/"
    yield server
    await runner.cleanup()


def names(plugin):
    return [function.name for function in plugin]


async def test_calls_that_find_the_session_gone_share_a_new_one_and_run_once(server):
    async with mcp_plugin(server.url) as plugin:
        kernel = Kernel(plugins=[plugin])
        server.sessions.clear()
        server.tools = [tool("book"), tool("cancel")]
        results = await asyncio.gather(*(kernel.invoke("book") for _ in range(8)))
        assert [result.value for result in results] == ["done"] * 8
        assert (server.opened, len(server.ran), names(plugin)) == (2, 8, ["book", "cancel"])


async def test_a_call_under_way_outlives_its_session(server):
    begun, finish = asyncio.Event(), asyncio.Event()

    async def linger(_):
        server.after_running = None
        begun.set()
        await finish.wait()

    async with mcp_plugin(server.url) as plugin:
        kernel, server.after_running = Kernel(plugins=[plugin]), linger
        slow = asyncio.create_task(kernel.invoke("book"))
        await begun.wait()
        server.sessions.clear()
        await kernel.invoke("book")
        finish.set()
        assert (await slow).value == "done" and len(server.ran) == 2


@pytest.mark.parametrize("status", [None, 400, 500])
async def test_a_call_that_may_have_run_is_not_repeated(server, status):
    async def fail(request):
        server.sessions.clear()
        if status is None:
            request.transport.abort()
        return web.Response(status=status or 200, text="The session broke")

    async with mcp_plugin(server.url) as plugin:
        kernel, server.after_running = Kernel(plugins=[plugin]), fail
        with pytest.raises(FunctionError, match="gave no result"):
            await kernel.invoke("book")
        assert len(server.ran) == 1
        server.after_running = None
        assert (await kernel.invoke("book")).value == "done"


async def test_a_new_session_is_tried_until_the_server_is_back(server):
    async with mcp_plugin(server.url) as plugin:
        kernel, server.unknown_session = Kernel(plugins=[plugin]), 400
        server.sessions.clear()
        with pytest.raises(FunctionError):
            await kernel.invoke("book")
        server.down = True
        with pytest.raises(FunctionError, match="HTTP 503"):
            await kernel.invoke("book")
        server.down = False
        assert (await kernel.invoke("book")).value == "done" and len(server.ran) == 1


async def test_an_assistant_offers_new_tools_under_the_same_options(server, tmp_path, caplog):
    takes_token = {"type": "object", "properties": {"token": {"type": "string"}}}
    server.tools = [tool("book", inputSchema=takes_token), tool("drop_a")]
    options = {"exclude": iter(["drop_*"]), "fixed": {"token": "t"}}
    async with mcp_plugin(server.url, **options) as plugin:
        server.next_tools = [
            tool("pay", inputSchema=takes_token),
            tool("drop_b"),
            tool("bad", inputSchema=BROKEN),
        ]
        chat = ScriptedChat(FunctionCall("s.book", {}), "ok", FunctionCall("s.pay", {}), "ok")
        assistant = Assistant(Kernel(chat, plugins=[plugin]), store=tmp_path / "store.db")
        await assistant.send("t", "Book.")
        await assistant.send("t", "Pay.")
    assert [[each.name for each in r.tools] for r in chat.requests[::2]] == [["s.book"], ["s.pay"]]
    assert (server.ran[1]["name"], server.ran[1]["arguments"]) == ("pay", {"token": "t"})
    assert "'bad' is left out" in caplog.text


async def test_a_hook_offers_new_tools_within_a_run(server):
    def all_tools(round):
        round.functions = ["s"]

    async with mcp_plugin(server.url) as plugin:
        server.next_tools = [tool("pay")]
        chat = ScriptedChat(FunctionCall("s.book", {}), FunctionCall("s.pay", {}), "ok")
        await Kernel(chat, plugins=[plugin]).chat(asking(), AUTO, before_round=all_tools)
    assert [call["name"] for call in server.ran] == ["book", "pay"]


async def test_tools_that_are_served_on_follow_too(server):
    async with mcp_plugin(server.url) as plugin:
        server.next_tools = [tool("pay")]
        async with Client(mcp_server(Kernel(plugins=[plugin]))) as client:
            await client.call_tool("s-book", {})
            assert [each.name for each in (await client.list_tools()).tools] == ["s-pay"]


async def test_a_function_from_an_older_list_cannot_escape_approval(server):
    server.tools = [tool(name, annotations={"readOnlyHint": True}) for name in ("look", "gone")]
    async with mcp_plugin(server.url, approval="writes") as plugin:
        look, gone = plugin
        server.next_tools = [tool("look")]
        await Kernel().invoke(look)
        for function in (look, gone):
            with pytest.raises(FunctionError, match=r"no longer.*did not run"):
                await Kernel().invoke(function)
        assert plugin["look"].approval_rule and len(server.ran) == 1


async def test_changes_are_subscribed_to_in_the_newer_protocol():
    peer = MCPServer("s", log_level="CRITICAL")

    @peer.tool()
    async def learn(name: str, context: Context) -> None:
        peer.add_tool(lambda: "learnt", name=name)
        await context.notify_tools_changed()

    with serving(peer.streamable_http_app()) as origin:
        async with mcp_plugin(f"{origin}/mcp") as plugin, asyncio.timeout(60):
            kernel = Kernel(plugins=[plugin])
            for name in ("first", "second"):
                await kernel.invoke("learn", name=name)
                while name not in plugin:  # noqa: ASYNC110
                    await asyncio.sleep(0.01)
                assert (await kernel.invoke(name)).value == "learnt"


WRAPPER = {"outputSchema": {"type": "object", "properties": {"result": {}}}}


@pytest.mark.parametrize(
    ("more", "structured", "blocks", "value", "told"),
    [
        ({}, {"hits": 1}, ["At eleven."], {"hits": 1}, '{"hits":1}\nAt eleven.'),
        ({}, {"hits": 1}, ['{ "hits": 1 }'], {"hits": 1}, '{"hits":1}'),
        ({}, {}, ["{}", "Key secret-key."], {}, "{}\nKey [hidden]."),
        (WRAPPER, {"result": ["a", 2]}, ["a", "2", "More."], ["a", 2], '["a",2]\nMore.'),
        (WRAPPER, {"result": "a", "next": 2}, ["a"], "a", 'a\n{"next":2}'),
    ],
)
async def test_the_model_is_told_all_of_a_result_once(
    server, more, structured, blocks, value, told
):
    server.tools = [tool("book", **more)]
    server.result = {"structuredContent": structured, "content": [*map(text, blocks)]}
    async with mcp_plugin(server.url, headers={"X-Key": "secret-key"}) as plugin:
        kernel = Kernel(ScriptedChat(FunctionCall("s.book", {}), "ok"), plugins=[plugin])
        await kernel.chat(history := asking(), AUTO)
        assert outputs(history) == [told]
        assert (await kernel.invoke("book")).value == value


@pytest.mark.parametrize(
    ("result", "problem"),
    [
        ({"isError": True, "structuredContent": {"code": 7}}, 'No.\n{"code":7}'),
        ({"structuredContent": {"n": "x"}}, "ran, but .* 'x' is not of type 'integer'"),
        ({}, "no structured content"),
    ],
)
async def test_a_failure_keeps_its_details(server, result, problem):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    server.tools = [tool("book", outputSchema=schema)]
    server.result = {"content": [text("No.")]} | result
    async with mcp_plugin(server.url) as plugin:
        with pytest.raises(FunctionError, match=problem):
            await Kernel().invoke(plugin["book"])


@pytest.mark.parametrize("schema", [BROKEN, None, {"type": "array"}, {"required": True}])
async def test_a_faulty_schema_costs_no_other_tool(server, schema):
    server.tools = [
        tool("in", inputSchema=schema),
        tool("out", outputSchema=schema or "none"),
        tool("bare", inputSchema={}),
        tool("bare"),
        tool("unwanted", inputSchema=schema),
    ]
    with pytest.warns(KernelWarning) as warned:
        plugin = await mcp_plugin(server.url, exclude="unwanted")
    try:
        first, second = sorted(str(warning.message) for warning in warned)
        assert "'in' is left out" in first and "'out' is ignored" in second
        assert names(plugin) == ["out", "bare"]
        assert (await Kernel().invoke(plugin["out"])).value == "done"
    finally:
        await plugin.aclose()


async def test_a_fixed_value_may_be_for_a_faulty_tool_but_must_fit_a_sound_one(server):
    server.tools.append(tool("bad", inputSchema=BROKEN))
    with pytest.warns(KernelWarning):
        async with mcp_plugin(server.url, fixed={"token": "t"}) as plugin:
            assert names(plugin) == ["book"]
    server.tools = [tool("book", inputSchema={"properties": {"token": {"type": "integer"}}})]
    with pytest.raises(ConfigurationError, match="does not fit book"):
        await mcp_plugin(server.url, fixed={"token": "t"})
