import pytest

from kernlet import ConfigurationError, FunctionError, Kernel
from kernlet.plugins import Basic, HttpError, HttpPlugin
from tests.plugins.servers import STRING, document, parameter, record
from tests.support.provider import whole

KEY = "k3y-of-the-shop"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("store", "stockholm"),
        ("X-Api-Version", "2024-06-20"),
        ("tenant", "0b9e6c52-7d0f-4c59-a0f1-3c1c3f6d2e11"),
        ("account", "12345678901"),
        ("projectKey", "PLATFORM2024"),
        ("store_key", "stockholm"),
        ("keyword", "bicycles"),
        ("max_tokens", "1000"),
        ("Idempotency-Key", "order-20240620"),
        ("author", "Selma Lagerlof"),
        ("plan", "Basic plan"),
    ],
)
async def test_an_ordinary_value_comes_back_as_it_is(api, send, name, value):
    data = {name: value, value: f"in {value}."}
    api.default = whole(data)
    for options in (
        {"fixed": {name: value}},
        {"headers": {name: value}},
        {"base_url": f"{api.origin}?{name}={value}"},
        {"auth": lambda *_: {"Authorization": f"Bearer {KEY}", name: value}},
    ):
        assert await send(document("/x", "get", parameter(name)), **options) == data


@pytest.mark.parametrize(
    "name", ["apiKey", "X-Shop-Key", "access_token", "client_secret", "X-Auth", "sig", "X-Session"]
)
async def test_a_credential_is_known_by_its_name(api, send, name):
    api.default = whole([KEY])
    for options in (
        {"fixed": {name: KEY}},
        {"headers": {name: KEY}},
        {"base_url": f"{api.origin}?{name}={KEY}"},
    ):
        assert await send(document("/x", "get", parameter(name)), **options) == ["[hidden]"]
    nested = document("/x", "get", parameter("more", schema={}))
    assert await send(nested, fixed={"more": {name: KEY}}) == ["[hidden]"]


async def test_a_credential_of_any_name_can_be_declared(api, send):
    api.default = whole([KEY])
    schemes = {"securitySchemes": {"s": {"type": "apiKey", "in": "header", "name": "X-Door"}}}
    password = parameter("door", schema=STRING | {"format": "password"})
    for source, options in (
        (document(top={"components": schemes}), {"headers": {"x-door": KEY}}),
        (document("/x", "get", password), {"fixed": {"door": KEY}}),
        (document(), {"headers": {"X-Door": KEY}, "secrets": [KEY]}),
        (document(), {"auth": lambda *_: {"X-Door": KEY}}),
    ):
        assert await send(source, **options) == ["[hidden]"]
    with pytest.raises(ConfigurationError, match="secrets is a list of strings"):
        await send(document(), secrets=[1])


async def test_an_everyday_password_is_hidden_only_where_it_is_meant(api, send):
    auth = Basic("integration-service", "admin")
    ordinary = {"role": "admin", "note": "Ask an admin.", "by": "integration-service"}
    api.script(whole(ordinary | {"password": "admin", "url": "/?password=admin&as=admin"}))
    api.script(whole("admin is wrong", 401))
    hidden = {"password": "[hidden]", "url": "/?password=[hidden]&as=admin"}
    assert await send(document(), auth=auth) == ordinary | hidden
    with pytest.raises(HttpError, match=r"\[hidden\] is wrong"):
        await send(document(), auth=auth)


@pytest.mark.parametrize("stored", [KEY, f"/hook?key={KEY}&a=b", {"deep": [KEY]}])
async def test_a_hidden_credential_is_not_written_back(api, send, stored):
    api.script(whole({"hook": stored}))
    read = await send(document(), auth=KEY)
    update = document("/x", "put", body=record(hook={}))
    with pytest.raises(FunctionError, match=r"'hook' holds \[hidden\]"):
        await send(update, read, auth=KEY)
    await send(update, {"hook": "[hidden] { display: none }"}, auth=KEY)
    assert api.lines == ["GET /x", "PUT /x"]


async def test_the_http_plugin_alters_no_result(api):
    api.default = whole({"store": "stockholm"})
    plugin = HttpPlugin(api.origin.removeprefix("http://"))
    result = await Kernel().invoke(plugin.get, url=f"{api.origin}/?store=stockholm")
    assert result.value == {"store": "stockholm"}
