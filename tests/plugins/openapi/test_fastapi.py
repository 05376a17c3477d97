"""A real application, driven through the document that it generates."""

from typing import Annotated, Literal

import pytest
from fastapi import (
    Body,
    Cookie,
    Depends,
    FastAPI,
    Form,
    Header,
    HTTPException,
    Query,
    Request,
    Response,
    UploadFile,
)
from fastapi.security import APIKeyHeader
from pydantic import BaseModel, Field

from kernlet import ArgumentError, Kernel
from kernlet.plugins import HttpError, openapi_plugin
from tests.plugins.servers import STRING, STRINGS, parameter, record, serving
from tests.support.chats import AUTO, asking, outputs
from tests.support.provider import call

AWKWARD = 'a b+c&d=e?f#g%2F"井上"\r\n--x'
BYTES = bytes(range(256))
app = FastAPI(title="Shop", generate_unique_id_function=lambda route: route.name)


class Node(BaseModel):
    id: int = Field(gt=0)
    note: str | None = None
    children: list["Node"] = []


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: list[str]


@app.get("/things/{name}/{number}")
def parameters(
    name: str,
    number: int,
    tags: Annotated[list[str], Query()],
    on: bool,
    x_note: Annotated[str, Header()],
    session: Annotated[str, Cookie()],
    ratio: float | None = None,
):
    return {
        "name": name,
        "number": number,
        "tags": tags,
        "on": on,
        "x-note": x_note,
        "session": session,
        "ratio": ratio,
    }


STYLED = [
    parameter("csv", schema=STRINGS, explode=False),
    parameter("spaced", schema=STRINGS, style="spaceDelimited"),
    parameter("piped", schema=STRINGS, style="pipeDelimited"),
    parameter("deep", schema=record(a=STRING), style="deepObject", explode=True),
    parameter("label", "path", STRINGS, style="label", explode=True),
    parameter("matrix", "path", STRINGS, style="matrix"),
]


@app.get("/styled/{label}/{matrix}", openapi_extra={"parameters": STYLED})
def styled(request: Request):
    return {**request.query_params, **request.path_params}


@app.put("/nodes/{id}")
def tree(id: str, node: Node) -> tuple[str, Node]:
    return id, node


@app.post("/pets")
def pets(pets: list[Annotated[Cat | Dog, Field(discriminator="kind")]]):
    return pets


@app.post("/form")
def form(text: Annotated[str, Form()], numbers: Annotated[list[int], Form()]):
    return {"text": text, "numbers": numbers}


@app.post("/upload")
async def upload(text: Annotated[str, Form()], files: list[UploadFile]):
    return [text, *[[f.filename, f.content_type, (await f.read()).hex()] for f in files]]


@app.post("/text")
def text(body: Annotated[str, Body(media_type="text/plain")]):
    return Response(body, media_type="text/plain")


@app.post("/binary")
def binary(body: Annotated[bytes, Body(media_type="application/octet-stream")]):
    return Response(body, media_type="image/png")


@app.get("/private")
def private(key: Annotated[str, Depends(APIKeyHeader(name="X-Key"))]):
    return key[::-1]


@app.delete("/orders/{id}", status_code=204)
def cancel(id: int):
    if id != 1:
        raise HTTPException(404, f"There is no order {id}.")


@pytest.fixture(scope="module")
def source():
    with serving(app) as origin:
        yield f"{origin}/openapi.json"


@pytest.fixture
async def shop(source):
    kernel = Kernel(plugins=[await openapi_plugin(source, auth="the-key-123")])

    async def run(name, /, **arguments):
        return (await kernel.invoke(f"Shop.{name}", arguments)).value

    return run


async def test_parameters_arrive_intact(shop):
    sent = {
        "name": AWKWARD,
        "number": 2**60,
        "tags": [AWKWARD, "", "a,b"],
        "on": False,
        "x-note": 'a, "b"; c',
        "session": "a/b+c==",
        "ratio": 0.1,
    }
    assert await shop("parameters", **sent) == sent


async def test_other_styles_arrive_intact(shop):
    lists = dict.fromkeys(("csv", "spaced", "piped", "label", "matrix"), ("a", "井"))
    assert await shop("styled", **lists, deep={"a": AWKWARD}) == {
        "csv": "a,井",
        "spaced": "a 井",
        "piped": "a|井",
        "deep[a]": AWKWARD,
        "label": ".a.井",
        "matrix": ";matrix=a,井",
    }


async def test_json_bodies_arrive_intact(shop):
    leaf = {"id": 3, "note": None, "children": []}
    got = await shop("tree", id="top", body_id="2", note=AWKWARD, children=[leaf])
    assert got == ["top", {"id": 2, "note": AWKWARD, "children": [leaf]}]
    both = [{"kind": "cat", "lives": 9}, {"kind": "dog", "tricks": ["sit"]}]
    assert await shop("pets", body=both) == both
    with pytest.raises(ArgumentError, match=r"\[0\].children\[0\].id: 0 is less than or equal"):
        await shop("tree", id="top", body_id=1, children=[{"id": 1, "children": [{"id": 0}]}])


async def test_forms_and_files_arrive_intact(shop):
    assert await shop("form", text=AWKWARD, numbers=[1, 2]) == {"text": AWKWARD, "numbers": [1, 2]}
    files = [BYTES, AWKWARD, "data:image/png;name=..%2Fa%22%0D%0A.png;base64,AAE="]
    assert await shop("upload", text=AWKWARD, files=files) == [
        AWKWARD,
        ["files", "application/octet-stream", BYTES.hex()],
        ["files", "application/octet-stream", AWKWARD.encode().hex()],
        ["a%22%0D%0A.png", "image/png", "0001"],
    ]


async def test_text_and_bytes_arrive_intact(shop):
    assert await shop("text", body=AWKWARD) == AWKWARD
    image = await shop("binary", body=BYTES)
    assert (image, image.media_type) == (BYTES, "image/png")


async def test_a_secret_goes_where_the_document_says(shop):
    assert await shop("private") == "321-yek-eht"


async def test_a_model_is_told_of_an_error_and_mends_it(source, provider):
    provider.script(
        call("Shop-cancel", id=7), call("Shop-cancel", id=1), call("Shop-binary", body="\0")
    )
    history = asking()
    result = await provider.kernel(plugins=[await openapi_plugin(source)]).chat(history, AUTO)
    assert outputs(history) == [
        'Error: HTTP 404 Not Found: {"detail":"There is no order 7."}',
        "HTTP 204 No Content",
        "[image/png, 1 bytes]",
    ]
    error = result.call_results[0].error
    assert isinstance(error, HttpError) and error.status == 404
