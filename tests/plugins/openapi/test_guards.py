import gzip
import json
import logging
import traceback
from urllib.parse import quote

import pytest

from kernlet import ConfigurationError, FunctionError, Kernel
from kernlet.errors import ApprovalRequired, DocumentError, FunctionTimeout
from kernlet.plugins import ApiKey, Basic, Bearer, HttpError, openapi_plugin
from tests.plugins.servers import STRING, document, parameter, record, ref
from tests.support.chats import AUTO, asking, outputs
from tests.support.files import write
from tests.support.provider import RESET, STALL, Raw, call, whole

SECRET = "s3cr3t/+&key"
ITEM = document("/items/{id}/show")


@pytest.mark.parametrize(
    "value", ["a/b", "a..b", "a?b=c", "a#b", "%2e%2e", "a\\b", "a\rb", "{id}", "//OTHER", "@OTHER"]
)
async def test_a_value_stays_in_its_segment(api, other, send, value):
    value = value.replace("OTHER", other.origin.removeprefix("http://"))
    await send(ITEM, {"id": value})
    await send(document("{id}"), {"id": value})
    assert api.lines == [
        f"GET /items/{quote(value, safe='')}/show",
        f"GET /{quote(value, safe='')}",
    ]
    assert other.lines == []


@pytest.mark.parametrize(
    ("source", "value"),
    [
        (ITEM, ""),
        (ITEM, "."),
        (ITEM, ".."),
        (ITEM, "../admin"),
        (ITEM, "a\\..\\.."),
        (document("/x/{id}", "get", parameter("id", "path", style="label")), "."),
        (document("/x", "get", parameter("id", "header")), "a\r\nX-Admin: 1"),
    ],
)
async def test_a_value_that_cannot_stay_text_is_not_sent(api, send, source, value):
    with pytest.raises(FunctionError):
        await send(source, {"id": value})
    assert api.lines == []


async def test_headers_of_the_transport_are_not_arguments():
    names = ("Host", "Content-Length", "Transfer-Encoding", "Authorization", "X-Fine")
    plugin = await openapi_plugin(document("/x", "get", *(parameter(n, "header") for n in names)))
    assert list(plugin["op"].signature.by_name) == ["X-Fine"]


@pytest.mark.parametrize(
    ("options", "place", "sent"),
    [
        ({"auth": Bearer(SECRET)}, "Authorization", f"Bearer {SECRET}"),
        ({"auth": Basic("me", SECRET)}, "Authorization", "Basic bWU6czNjcjN0Lysma2V5"),
        ({"auth": ApiKey(SECRET, header="X-Key")}, "X-Key", SECRET),
        ({"auth": ApiKey(SECRET, cookie="key")}, "Cookie", f"key={SECRET}"),
        ({"auth": ApiKey(SECRET, query="token")}, "token", SECRET),
        ({"auth": lambda request, user: {user: f"Bearer {SECRET}"}}, "ann", f"Bearer {SECRET}"),
        ({"headers": {"X-Key": SECRET}}, "X-Key", SECRET),
        ({"fixed": {"token": SECRET}}, "token", SECRET),
    ],
)
async def test_a_secret_reaches_the_server_and_nobody_else(
    api, provider, caplog, options, place, sent
):
    caplog.set_level(logging.DEBUG, "kernlet")
    echo = f"{sent} {SECRET} {quote(SECRET, safe='')}"
    api.script(whole({echo: [echo]}), whole(echo, 403), Raw([echo.encode()], content_type="text/x"))
    provider.script(*[call("api-op")] * 3)
    plugin = await openapi_plugin(
        document("/x", "get", parameter("token")), base_url=api.origin, **options
    )
    history = asking()
    result = await provider.kernel(plugins=[plugin]).chat(history, AUTO, context="ann")
    assert {**api.received[0].query, **api.received[0].headers}[place] == sent
    assert ("token" in plugin["op"].signature.by_name) == (place != "token")
    assert all("[hidden]" in output for output in outputs(history))
    shown = json.dumps(provider.requests) + repr(
        (vars(plugin["op"]), result.call_results, options.get("auth"))
    )
    assert "s3cr3t" not in shown + caplog.text and "bWU6" not in shown


async def test_a_broken_connection_does_not_show_the_url(api, send):
    api.default = Raw([RESET])
    with pytest.raises(FunctionError, match="broke") as caught:
        await send(document(), auth=ApiKey(SECRET, query="key"), max_retries=0)
    assert caught.value.__context__ is None
    assert "s3cr3t" not in "".join(traceback.format_exception(caught.value))


async def test_a_fixed_value_cannot_be_overridden(api, send):
    union = {"oneOf": [ref("A"), record("token", token=STRING)]}
    source = document(
        "/x",
        "post",
        parameter("token"),
        parameter("more", schema=record()),
        body=union,
        schemas={"A": record("token", token=STRING, a=STRING)},
    )
    plugin = await openapi_plugin(source, base_url=api.origin, fixed={"token": "mine"})
    assert "token" not in json.dumps(plugin["op"].metadata.input_schema)
    await Kernel().invoke(plugin["op"], {"token": "x", "body": {"a": "1"}})
    assert (api.lines, api.last) == (["POST /x?token=mine"], {"a": "1", "token": "mine"})
    for arguments in ({"more": {"Token": "x"}, "body": {}}, {"body": {"Token": "x"}}):
        with pytest.raises(FunctionError, match="may not have the key 'Token'"):
            await Kernel().invoke(plugin["op"], arguments)


async def test_a_free_form_object_cannot_override_the_query(api, send):
    form = ("application/x-www-form-urlencoded", record())
    source = document("/x?do=list", "post", parameter("t"), parameter("q", schema={}), body=form)
    for arguments in ({"body": {"t": "x"}}, {"q": {"do": "delete"}, "body": {}}):
        with pytest.raises(FunctionError, match="may not have the key"):
            await send(source, arguments, fixed={"t": "mine"})
    assert api.lines == []


@pytest.mark.parametrize(
    "options",
    [
        {"auth": Basic(SECRET, "x")},
        {"auth": Basic(SECRET * 2, "api_token")},
        {"headers": {"Cookie": f"a=x; id={SECRET}", "Accept": "application/json"}},
        {"auth": lambda *_: {"X-Key": SECRET, "X-Version": "2"}},
    ],
)
async def test_a_secret_is_hidden_and_what_goes_with_it_is_not(api, send, options):
    plain = {"x": 2, "type": "application/json"}
    api.script(whole([plain, SECRET * 2]))
    kept, echo = await send(document(), **options)
    assert kept == plain and "s3cr3t" not in echo


async def test_the_callers_headers_drop_no_argument(api, send):
    cookies = parameter("mine", "cookie"), parameter("id", "cookie", required=True)
    source = document("/x", "post", *cookies, body=("multipart/form-data", record(a=STRING)))
    headers = {"cookie": "id=1", "content-type": "application/json"}
    await send(source, {"mine": "2", "a": "b"}, headers=headers, auth=ApiKey("3", cookie="key"))
    assert api.received[0].headers["Cookie"] == "mine=2; id=1; key=3"
    assert api.received[0].headers["Content-Type"].startswith("multipart/form-data; boundary=")


@pytest.mark.parametrize("options", [{"auth": "k"}, {"fixed": {"a": "b"}}, {"headers": {"a": "b"}}])
async def test_a_documents_word_is_not_enough_for_secrets(api, other, send, options):
    source = document("/x", "get", parameter("a"), servers=[{"url": other.url}])
    with pytest.raises(ConfigurationError, match="give it as base_url"):
        await send(source, base_url=None, **options)
    await send(source, **options)
    assert (len(api.lines), other.lines) == (1, [])


async def test_a_fetched_document_cannot_name_another_server(api, other):
    api.script(whole(document(servers=[{"url": other.url}])))
    with pytest.raises(ConfigurationError, match="another origin"):
        await openapi_plugin(api.url)


async def test_a_guarded_document_gets_the_credential_only_from_its_own_server(api, other):
    api.script(whole("", 401), whole(document()), whole("", 401))
    await openapi_plugin(api.url, auth="k")
    with pytest.raises(DocumentError, match="HTTP 401"):
        await openapi_plugin(api.url, auth="k", base_url=other.url)
    assert [each.headers.get("Authorization") for each in api.received] == [None, "Bearer k", None]


async def test_a_refusal_for_want_of_credentials_names_the_option(api, send):
    api.script(whole("", 401))
    with pytest.raises(HttpError) as caught:
        await send(document())
    assert "`auth=`" in caught.value.__notes__[0]


async def test_redirects(api, other, send):
    away, near = whole("", 307, Location=other.url), whole("", 307, Location="/y")
    api.script(near, whole("there"), away, near, away)
    assert await send(document()) == "there"
    for options in ({}, {"auth": "k"}):
        with pytest.raises(HttpError, match="not followed"):
            await send(document(), **options)
    with pytest.raises(DocumentError, match="not followed"):
        await openapi_plugin(api.url)
    assert (api.lines, other.lines) == (["GET /x", "GET /y", "GET /x", "GET /x", "GET /v1"], [])


async def test_references_stay_at_home(api, other, tmp_path):
    outside = write(tmp_path, {"outside.json": STRING, "in/keep": ""}) / "outside.json"
    (tmp_path / "in/link.json").symlink_to(outside)
    for target in (outside.as_uri(), other.url, other.url.removeprefix("http:")):
        api.script(whole(document(body={"$ref": target})))
        with pytest.raises(DocumentError, match="only to its own origin"):
            await openapi_plugin(api.url)
        with pytest.raises(DocumentError, match="may not refer to others"):
            await openapi_plugin(document(body={"$ref": target}))
    for target in ("../outside.json", "%2E%2E/outside.json", "link.json", str(outside), other.url):
        write(tmp_path, {"in/api.json": document(body={"$ref": target})})
        with pytest.raises(DocumentError, match="its own folder"):
            await openapi_plugin(tmp_path / "in/api.json")
    assert other.lines == []


async def test_a_response_is_limited_in_size_and_time(api, send):
    api.script(
        Raw([gzip.compress(b" " * 10**6)], headers={"Content-Encoding": "gzip"}), Raw([b"[", STALL])
    )
    with pytest.raises(FunctionError, match="more than 5000 bytes"):
        await send(document(), max_response_bytes=5000)
    with pytest.raises(FunctionTimeout):
        await send(document(), timeout=0.1)


async def test_writes_can_need_approval(api, send):
    await send(document(), approval="writes")
    for method in ("post", "put", "patch", "delete"):
        with pytest.raises(ApprovalRequired):
            await send(document("/x", method), approval="writes")
    assert api.lines == ["GET /x"]


@pytest.mark.parametrize(
    ("asked", "attempts"), [("0.01", 3), ("Wed, 21 Oct 2015 07:28:00 GMT", 3), ("3600", 1)]
)
async def test_retry_after_is_read_in_each_form(api, send, asked, attempts):
    api.default = whole("", 429, **{"Retry-After": asked})
    with pytest.raises(HttpError, match="Retry-After"):
        await send(document())
    assert len(api.lines) == attempts


async def test_a_redirected_write_is_not_reported_as_undone(api, send):
    api.script(whole("", 303, Location="/orders/1"))
    with pytest.raises(HttpError, match="may have been carried out"):
        await send(document("/x", "post"), auth="k")


async def test_a_key_is_not_sent_under_a_name_that_http_cannot_carry(api, send):
    schemes = {"key": {"type": "apiKey", "in": "header", "name": "X\nKey"}}
    with pytest.raises(ConfigurationError, match="cannot be the name of a header"):
        await send(document(top={"components": {"securitySchemes": schemes}}), auth=SECRET)
    assert api.lines == []


async def test_a_faulty_proxy_variable_is_named(api, send, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://user:password@127.0.0.1:port")
    monkeypatch.setenv("no_proxy", "")
    with pytest.raises(ConfigurationError, match="http_proxy") as caught:
        await send(document())
    assert "password" not in str(caught.value)
