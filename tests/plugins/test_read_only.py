import pytest
from mcp import Client

from kernlet import Kernel, KernelFunction, KernelPlugin, plugins
from tests.plugins.servers import serving


def writers(source):
    return {function.name for function in KernelPlugin.of(source) if not function.read_only}


@pytest.mark.parametrize("name", ["Time", "Text", "Math", "Wait", "Lunar", "ConversationSummary"])
def test_most_built_in_plugins_only_read(name):
    assert writers(getattr(plugins, f"{name}Plugin")()) == set()


def test_files_and_http(tmp_path):
    assert writers(plugins.FilesPlugin(tmp_path, write=True)) == {"write"}
    assert writers(plugins.HttpPlugin("127.0.0.1")) == {"post", "put", "delete"}


async def test_openapi_goes_by_the_method(provider):
    methods = ["get", "head", "options", "put", "post", "patch", "delete"]
    document = {
        "openapi": "3.1.0",
        "info": {"title": "api", "version": "1"},
        "servers": [{"url": provider.origin}],
        "paths": {"/x": {method: {"operationId": method} for method in methods}},
    }
    plugin = await plugins.openapi_plugin(document)
    assert (len(plugin), writers(plugin)) == (7, {"put", "post", "patch", "delete"})


def notes(**options):
    functions = [
        KernelFunction.from_method(lambda: "read", name="read", read_only=True),
        KernelFunction.from_method(lambda: "put", name="put", idempotent=True),
    ]
    return Kernel(plugins=[KernelPlugin("n", functions)], **options)


async def test_the_hint_passes_from_our_mcp_server_to_our_client():
    with serving(plugins.mcp_server(notes()).streamable_http_app()) as origin:
        async with plugins.mcp_plugin(f"{origin}/mcp") as plugin:
            marks = {f.name[2:]: (f.read_only, f.idempotent) for f in plugin}
    assert marks == {"read": (True, True), "put": (False, True)}


@pytest.mark.parametrize("client_approves", [False, True])
async def test_an_mcp_clients_writes_are_guarded_unless_it_approves(client_approves):
    server = plugins.mcp_server(notes(approval="writes"), client_approves=client_approves)
    async with Client(server) as client:
        assert not (await client.call_tool("n-read", {})).is_error
        assert (await client.call_tool("n-put", {})).is_error is not client_approves
