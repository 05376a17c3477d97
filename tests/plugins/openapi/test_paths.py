import pytest

from kernlet import FunctionError, KernelError
from tests.plugins.servers import STRING, document, parameter

PLAIN = parameter("p", "path")
MARKED = PLAIN | {"x-ms-skip-url-encoding": True}


@pytest.mark.parametrize(
    ("placeholder", "declared"),
    [
        ("{p}", MARKED),
        ("{p}", PLAIN | {"allowReserved": True}),
        ("{p}", PLAIN | {"x-multi-segment": True}),
        ("{p}", PLAIN | {"schema": STRING | {"pattern": "a/[^/]+"}}),
        *((form, PLAIN) for form in ("{+p}", "{p+}", "{p*}", "{*p}", "{p:path}", "{p:.+}")),
        *((form, PLAIN) for form in ("{p=a/*}", "{p=**}", "{p=a/**}")),
    ],
)
async def test_a_value_that_spans_segments_keeps_only_its_slashes(api, send, placeholder, declared):
    source = document(f"/v1/{placeholder}/tags/{{tag}}", "get", declared)
    await send(source, {"p": "a/b c?#%2e", "tag": "x/y"})
    assert api.lines == ["GET /v1/a/b%20c%3F%23%252e/tags/x%2Fy"]


@pytest.mark.parametrize(
    "declared",
    [PLAIN | {"allowReserved": False}, PLAIN | {"schema": STRING | {"pattern": "^[a-z/]+$"}}],
)
async def test_other_values_are_one_segment(api, send, declared):
    await send(document("/{p}", "get", declared), {"p": "a/b"})
    assert api.lines == ["GET /a%2Fb"]


async def test_slashes_at_the_ends(api, send):
    await send(document("/{p}/tags", "get", MARKED), {"p": "/subscriptions/1"})
    await send(document("/files/{p}", "get", MARKED), {"p": "folder/"})
    await send(document("/root:{p}:/list", "get", MARKED), {"p": "/a/b"})
    assert api.lines == ["GET /subscriptions/1/tags", "GET /files/folder/", "GET /root:/a/b:/list"]


async def test_swagger_marks_a_value_too(api, send):
    declared = {"name": "p", "in": "path", "type": "string", "x-ms-skip-url-encoding": True}
    paths = {"/{p}": {"get": {"operationId": "op", "parameters": [declared]}}}
    await send({"swagger": "2.0", "paths": paths}, {"p": "a/b"})
    assert api.lines == ["GET /a/b"]


@pytest.mark.parametrize("path", ["/files/{p}", "/{p}/show"])
@pytest.mark.parametrize(
    "value", ["", "/", "//a", "..", "../a", "a/../..", "a/./b", "a//b", "a/..\\b", "a/..;/b", "../"]
)
async def test_a_value_cannot_climb_out(api, send, path, value):
    with pytest.raises(FunctionError, match="part of a path"):
        await send(document(path, "delete", MARKED), {"p": value})
    assert api.lines == []


@pytest.mark.parametrize("value", ["shelves/1", "users/1/books/2", "shelves/1/books/2/notes"])
async def test_a_value_keeps_to_its_form(api, send, value):
    with pytest.raises(FunctionError, match=r"must have the form shelves/\*/books/\*"):
        await send(document("/{p=shelves/*/books/*}", "delete", PLAIN), {"p": value})
    declared = PLAIN | {"schema": STRING | {"pattern": "shelves/[^/]+/books/[^/]+"}}
    with pytest.raises(KernelError, match="shelves/"):
        await send(document("/{p}", "delete", declared), {"p": value})
    assert api.lines == []
