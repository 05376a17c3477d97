import pytest

from kernlet import Kernel, documents
from kernlet.errors import DocumentError, KernelWarning
from kernlet.plugins import openapi_plugin
from tests.plugins.servers import STRING, document, parameter, record
from tests.support.files import write

JSON = "application/json"


def to(target, **beside):
    return {"$ref": target, **beside}


def with_paths(paths):
    return document(top={"paths": paths})


async def test_every_part_may_be_a_reference(api, tmp_path):
    operation = {
        "operationId": "op",
        "description": to("about.md"),
        **{key: to(f"parts.json#/{key}") for key in ("tags", "parameters", "requestBody")},
        "responses": to("parts.json#/responses"),
    }
    parts = {
        "tags": ["keys"],
        "parameters": [to("#/filter")],
        "filter": {"name": "filter", "in": "query", "content": to("#/content")},
        "requestBody": {"content": to("#/content")},
        "content": {JSON: to("#/media")},
        "media": {"schema": {"type": "object", "properties": to("#/properties")}},
        "properties": {"name": STRING},
        "responses": {"200": {"content": to("#/content")}},
    }
    top = {"paths": to("paths.json"), "components": {"securitySchemes": to("schemes.json")}}
    files = {
        "api.json": document(top=top),
        "schemes.json": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}},
        "paths.json": {"/x": to("item.json")},
        "item.json": {"delete": to("ops/op.json")},
        "ops/op.json": operation,
        "ops/parts.json": parts,
        "ops/about.md": "Note: it deletes.\n",
    }
    source = write(tmp_path, files) / "api.json"
    plugin = await openapi_plugin(source, base_url=api.origin, auth="k", tags="keys")
    await Kernel().invoke(plugin["op"], {"filter": {}, "name": "a"})
    assert (api.lines, api.last) == (["DELETE /x?filter=%7B%7D"], {"name": "a"})
    assert api.received[0].headers["X-Key"] == "k"
    assert plugin["op"].description == "Note: it deletes."
    assert plugin["op"].output_schema["properties"] == {"name": STRING}


async def test_keys_beside_a_reference_drop_no_parameter(api, send):
    source = with_paths(
        {"/x": to("#/x-item", parameters=[parameter("b")], delete={"parameters": [parameter("e")]})}
    )
    own = to("#/x-op", operationId="op", parameters=[parameter("d")])
    source["x-item"] = {"parameters": [parameter("a")], "delete": own}
    source["x-op"] = {"operationId": "other", "parameters": [parameter("c")]}
    await send(source, dict.fromkeys("abcde", "1"))
    assert api.lines == ["DELETE /x?a=1&b=1&c=1&d=1&e=1"]


@pytest.mark.parametrize(
    ("item", "problem"),
    [
        ({"delete": to("gone.json")}, "/x: The reference 'gone.json' cannot be followed"),
        ({"delete": to("empty.yaml")}, "does not lead to an operation"),
        ({"delete": to("item.json")}, "must be one operation"),
        ({"delete": to("#/paths/~1x/delete")}, "only to more references"),
        ({"delete": to(None)}, "put it in quotes"),
        (to("empty.yaml"), "does not lead to a path item"),
        (to("item.json#/delete"), "this one has none"),
        ({"put": {"requestBody": to("empty.yaml")}}, "does not lead to 'requestBody'"),
        ({"put": {"requestBody": to("schema.json")}}, "needs 'content'"),
        ({"put": {"requestBody": {"content": {JSON: {"schema": to(None)}}}}}, "put it in quotes"),
    ],
)
async def test_a_reference_that_would_lose_something_is_an_error(tmp_path, item, problem):
    files = {
        "api.json": with_paths({"/x": item}),
        "empty.yaml": "",
        "item.json": {"delete": {"operationId": "op"}},
        "schema.json": record(a=STRING),
    }
    with pytest.raises(DocumentError, match=problem):
        await openapi_plugin(write(tmp_path, files) / "api.json")


async def test_a_lost_description_is_reported():
    with pytest.warns(KernelWarning, match="A description is left out"):
        await openapi_plugin(document(description=to("#/gone")))


def split_document(folder, count):
    files = {"shared.json": parameter("q")}
    for n in range(count):
        files[f"ops/{n}.json"] = {"operationId": f"op{n}", "parameters": [to("../shared.json")]}
    files["api.json"] = with_paths({f"/r{n}": {"get": to(f"ops/{n}.json")} for n in range(count)})
    return write(folder, files) / "api.json"


async def test_thousands_of_files_are_each_read_once(api, tmp_path, monkeypatch):
    read, real = [], documents.read_text
    monkeypatch.setattr(documents, "read_text", lambda path: read.append(path) or real(path))
    plugin = await openapi_plugin(split_document(tmp_path, 3000), base_url=api.origin)
    await Kernel().invoke(plugin["op2999"], q="a")
    assert (len(plugin), len(read), api.lines) == (3000, 3002, ["GET /r2999?q=a"])


async def test_the_number_of_files_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr("kernlet.plugins.openapi.loading.MAX_DOCUMENTS", 5)
    assert len(await openapi_plugin(split_document(tmp_path, 3))) == 3
    with pytest.raises(DocumentError, match="more than 5 documents"):
        await openapi_plugin(split_document(tmp_path, 4))
