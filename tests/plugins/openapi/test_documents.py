import json

import pytest

from kernlet import ConfigurationError, Kernel
from kernlet.errors import DocumentError, KernelWarning
from kernlet.plugins import openapi_plugin
from tests.plugins.servers import STRING, document, parameter, record, ref
from tests.support.files import write
from tests.support.provider import whole

TREES = """
openapi: 3.0.3
info: {title: Tree Service}
paths:
  /trees/{id}:
    parameters:
      - {name: id, in: path, schema: {type: integer}}
      - {name: deep, in: query, schema: {type: string, enum: [yes, no]}}
    get:
      tags: [read]
      responses:
        200: {content: {application/json: {schema: {$ref: '#/components/schemas/Tree'}}}}
    put:
      parameters: [{name: deep, in: query, required: true, schema: {type: boolean}}]
      requestBody: {content: {application/json: {schema: {$ref: '#/components/schemas/Tree'}}}}
  /trees:
    get: {tags: [read]}
    post: {operationId: get_trees}
components:
  schemas:
    Tree:
      properties:
        age: {type: integer, readOnly: true}
        branches: {type: array, items: {$ref: '#/components/schemas/Tree'}}
"""


@pytest.fixture
def trees(tmp_path):
    return write(tmp_path, {"trees.yaml": TREES}) / "trees.yaml"


async def test_generated_names_shared_parameters_and_cycles(trees):
    plugin = await openapi_plugin(trees)
    assert plugin.name == "Tree_Service"
    assert [f.name for f in plugin] == [
        "get_trees_by_id",
        "put_trees_by_id",
        "get_trees_2",
        "get_trees",
    ]
    branches = {"type": "array", "items": {"$ref": "#/$defs/Tree"}}
    assert plugin["put_trees_by_id"].metadata.input_schema == {
        "type": "object",
        "properties": {
            "id": {"type": "integer"},
            "deep": {"type": "boolean"},
            "branches": branches,
        },
        "required": ["id", "deep"],
        "$defs": {"Tree": {"properties": {"branches": branches}}},
    }
    assert list(plugin["get_trees_by_id"].metadata.output_schema["properties"]) == [
        "age",
        "branches",
    ]
    with pytest.raises(ConfigurationError, match="names no server"):
        await Kernel().invoke(plugin["get_trees"])


@pytest.mark.parametrize(
    ("choice", "names"),
    [
        ({"operations": "*_by_id", "methods": ["PUT"]}, ["put_trees_by_id"]),
        ({"tags": ["read"], "exclude": ["get_trees_by_id"]}, ["get_trees_2"]),
    ],
)
async def test_choosing_operations(trees, choice, names):
    assert [function.name for function in await openapi_plugin(trees, **choice)] == names


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"operations": ["get_tree"]}, "no operation 'get_tree'. Did you mean 'get_trees'"),
        ({"tags": "reed"}, "no tag 'reed'"),
        ({"tags": "read", "methods": "put"}, "No operation fits"),
        ({"fixed": {"depe": 1}}, "no parameter 'depe' to fix. Did you mean 'deep'"),
        ({"fixed": {"id": "secret"}}, r"^The fixed value of 'id' does not fit get_trees_by_id\.$"),
        ({"server_variables": {"a": "b"}}, "no server variable 'a'"),
        ({"base_url": "localhost:80"}, "base_url must be"),
        ({"approval": "write"}, "approval is True, False or 'writes'"),
        ({"auth": ""}, "credential is empty"),
        ({"timeout": None}, "timeout is a number of seconds"),
        ({"max_retries": "2"}, "max_retries is a whole number"),
        ({"headers": {"X-Count": 3}}, "header X-Count takes only"),
    ],
)
async def test_a_wrong_option_is_named(trees, options, problem):
    with pytest.raises(ConfigurationError, match=problem):
        await openapi_plugin(trees, **options)


async def test_server_variables(api, send):
    variables = {"v": {"default": "v1", "enum": ["v1", "v2"]}}
    source = document(top={"servers": [{"url": api.origin + "/{v}/", "variables": variables}]})
    await send(source, base_url=None)
    await send(source, base_url=None, server_variables={"v": "v2"})
    assert api.lines == ["GET /v1/x", "GET /v2/x"]
    with pytest.raises(ConfigurationError, match="one of v1, v2"):
        await send(source, base_url=None, server_variables={"v": "v3"})


async def test_a_document_in_several_files(api, send, tmp_path):
    main = document(
        "/x", "post", body={"$ref": "parts/a b.yaml#/A"}, schemas={"N": {"type": "integer"}}
    )
    part = "A: {properties: {b: {$ref: '#/B'}}}\nB: {$ref: '../api.json#/components/schemas/N'}"
    write(tmp_path, {"api.json": main, "parts/a b.yaml": part})
    await send(tmp_path / "api.json", {"b": "3"})
    assert api.last == {"b": 3}


async def test_a_fetched_document_may_refer_to_its_own_origin(api, send):
    main = document("/x", "post", body={"$ref": "a.json"}, top={"servers": [{"url": "v1"}]})
    api.script(whole(main), whole(record(a=STRING)))
    await send(f"{api.origin}/docs/api", {"a": "b"}, base_url=None)
    assert api.lines == ["GET /docs/api", "GET /docs/a.json", "POST /docs/v1/x"]


async def test_a_long_chain_of_references_imports():
    schemas = {f"S{n}": record(next=ref(f"S{(n + 1) % 3000}")) for n in range(3000)}
    plugin = await openapi_plugin(document("/x", "post", body=ref("S0"), schemas=schemas))
    assert len(plugin["op"].signature.schema["$defs"]) == 3000


@pytest.mark.parametrize("schema", [{"type": "text"}, {"minimum": "n/a"}])
async def test_a_keyword_that_cannot_be_read_is_reported(schema):
    with pytest.warns(KernelWarning, match="A schema"):
        plugin = await openapi_plugin(document("/x", "get", parameter("a", schema=schema)))
    assert plugin["op"].signature.schema["properties"] == {"a": {}}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("", "not an OpenAPI document"),
        ("<html>", "HTML or XML"),
        ({"paths": {}}, "no 'openapi' or 'swagger'"),
        ({"swagger": "1.2"}, "Version 1.2 is not supported"),
        ({"openapi": "3.1.0", "paths": []}, "'paths' must be a mapping"),
        (document("/x", "get", {"name": "a"}), r"GET /x \(op\): A parameter needs"),
        (document("/x", "get", parameter("a\nb", "header")), "cannot be the name of a header"),
        (document(responses={"200": {"content": {"text/\ncsv": {}}}}), r"\(op\): The media type"),
        (document(body=("text/\x7fcsv", STRING)), "has a control character"),
        (document(body=ref("Gone")), "Gone' leads to nothing"),
        (document(body=record(a=ref("A")), schemas={"A": ref("A")}), "only to more references"),
        (BOMB, "Aliases stand for more than"),
        ("a: " + "[" * 200 + "]" * 200, "nested more than 100 deep"),
        ('{"a": ' * 200, "(?i)nesting"),
        ({"name_for_model": "a"}, "needs 'name_for_model' and 'api.url'"),
        (
            {"name_for_model": "a", "api": {"url": "a"}, "auth": {"type": "x"}},
            "'auth.type' is one of",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_a_faulty_document_is_explained(tmp_path, content, problem):
    with pytest.raises(DocumentError, match=problem) as caught:
        await openapi_plugin(write(tmp_path, {"api": content}) / "api")
    assert caught.value.path == str(tmp_path / "api")


async def test_sizes_are_limited(api, tmp_path, monkeypatch):
    monkeypatch.setattr("kernlet.documents.MAX_BYTES", 1000)
    api.script(whole(document(description="x" * 1000)))
    with pytest.raises(DocumentError, match="more than 1000 bytes"):
        await openapi_plugin(api.url)
    main = document(body={"allOf": [{"$ref": "a.json"}, {"$ref": "b.json"}]})
    large = json.dumps({"title": "x" * 900})
    write(tmp_path, {"api.json": main, "a.json": large, "b.json": large})
    with pytest.raises(DocumentError, match="in all"):
        await openapi_plugin(tmp_path / "api.json")


def manifest(url, **auth):
    return {
        "name_for_model": "todo",
        "description_for_model": "Lists.",
        "auth": auth,
        "api": {"type": "openapi", "url": url},
    }


@pytest.mark.parametrize(
    ("auth", "secret", "header"),
    [
        ({"type": "none"}, None, None),
        ({"type": "user_http", "authorization_type": "bearer"}, "t", "Bearer t"),
        ({"type": "service_http", "authorization_type": "basic"}, "a:b", "Basic YTpi"),
        ({"type": "user_http", "authorization_type": "basic"}, "YTpi", "Basic YTpi"),
        ({"type": "oauth"}, "t", "Bearer t"),
    ],
)
async def test_a_manifest(api, auth, secret, header):
    api.script(whole(manifest(f"{api.origin}/openapi.json", **auth)), whole(document()))
    plugin = await openapi_plugin(f"{api.origin}/.well-known/ai-plugin.json", auth=secret)
    await Kernel(plugins=[plugin]).invoke("todo.op")
    assert plugin.description == "Lists."
    assert [each.headers.get("Authorization") for each in api.received] == [None, None, header]


async def test_a_fetched_manifest_keeps_to_its_origin(api, other):
    api.default = whole(manifest(other.url, type="oauth"))
    with pytest.raises(DocumentError, match="only to its own origin"):
        await openapi_plugin(api.url)
    with pytest.warns(KernelWarning, match="asks for a credential"):
        assert len(await openapi_plugin(api.url, document=document())) == 1
    assert other.lines == []
