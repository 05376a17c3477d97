import enum
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Literal, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, Field, create_model

from kernlet import (
    ArgumentError,
    ConfigurationError,
    FunctionContext,
    Kernel,
    KernelArguments,
    KernelFunction,
)


def metadata(function):
    return KernelFunction.from_method(function).metadata


def schema_of(annotation):
    def f(x: annotation): ...

    return metadata(f).input_schema["properties"]["x"]


class Booking(BaseModel):
    n: int = Field(2, ge=1, description="seats")


class Dir(BaseModel):
    subs: list["Dir"] = []


class Color(enum.Enum):
    RED = "red"
    BLUE = "blue"


def test_a_model_field_keeps_its_minimum_default_and_description():
    schema = schema_of(Booking)
    assert schema["properties"]["n"] == {
        "type": "integer",
        "minimum": 1,
        "default": 2,
        "description": "seats",
    }
    assert "required" not in schema


def test_a_recursive_model_has_a_finite_schema():
    def f(x: Dir): ...

    schema = metadata(f).input_schema
    assert schema["properties"]["x"] == {"$ref": "#/$defs/Dir"}
    assert schema["$defs"]["Dir"]["properties"]["subs"]["items"] == {"$ref": "#/$defs/Dir"}


def test_two_recursive_models_of_one_name_stay_apart():
    other = create_model("Dir", files=(list["Dir"], []), __module__="elsewhere")
    other.model_rebuild(_types_namespace={"Dir": other})

    def f(a: Dir, b: other): ...

    schema = metadata(f).input_schema
    fields = [
        list(schema["$defs"][schema["properties"][name]["$ref"].split("/")[-1]]["properties"])
        for name in "ab"
    ]
    assert fields == [["subs"], ["files"]]


@pytest.mark.parametrize(
    ("annotation", "schema", "wrong"),
    [
        (Literal["s", "l"], {"enum": ["s", "l"], "type": "string"}, "m"),
        (Color, {"enum": ["red", "blue"], "type": "string"}, "green"),
        (date, {"format": "date", "type": "string"}, "tomorrow"),
        (
            float | str | None,
            {"anyOf": [{"type": "number"}, {"type": "string"}, {"type": "null"}]},
            [1],
        ),
    ],
)
async def test_schemas_are_exact_and_enforced(annotation, schema, wrong):
    def f(x: annotation): ...

    assert schema_of(annotation) == schema
    with pytest.raises(ArgumentError, match="parameter 'x'"):
        await Kernel().invoke(f, x=wrong)


def test_optional_keys_and_fields_are_not_required():
    class Trip(TypedDict):
        city: str
        days: NotRequired[int]

    @dataclass
    class Stay:
        trip: Trip
        nights: int = 1
        guests: list[str] = field(default_factory=list)

    schema = schema_of(Stay)
    assert schema["required"] == ["trip"]
    assert schema["properties"]["trip"]["required"] == ["city"]


def test_a_property_named_title_survives():
    class Book(BaseModel):
        title: str

    assert schema_of(Book)["properties"] == {"title": {"type": "string"}}


async def test_annotations_as_text_descriptions_and_implicit_optional():
    def f(seats: "Annotated[int, 'seats']", color: "Color", note: str = None):  # noqa: RUF013
        return seats, color, note

    assert metadata(f).input_schema["properties"]["seats"] == {
        "type": "integer",
        "description": "seats",
    }
    result = await Kernel().invoke(f, seats="2", color="red", note=None)
    assert result.value == (2, Color.RED, None)


def test_a_name_that_cannot_be_resolved_names_the_parameter():
    def f(ok: int, seat: "Nowhere"): ...  # noqa: F821

    with pytest.raises(ConfigurationError, match=r"parameter 'seat' of f.*Nowhere"):
        metadata(f)


async def test_field_as_a_default_or_in_annotated():
    def f(
        b: Annotated[int, Field(le=5, description="few")],
        a: int = Field(2, ge=1, description="seats"),
        c: list[int] = Field(default_factory=list),  # noqa: B008
    ):
        c.append(a)
        return c

    schema = metadata(f).input_schema
    assert schema["required"] == ["b"]
    assert schema["properties"]["b"] == {"type": "integer", "maximum": 5, "description": "few"}
    assert schema["properties"]["a"]["minimum"] == 1
    assert [(await Kernel().invoke(f, b=1)).value for _ in range(2)] == [[2], [2]]
    with pytest.raises(ArgumentError, match="greater than or equal to 1"):
        await Kernel().invoke(f, b=1, a=0)


def test_injected_parameters_are_hidden():
    def f(kernel: Kernel, service: str, all: KernelArguments, c: FunctionContext | None = None): ...

    assert list(metadata(f).input_schema["properties"]) == ["service"]


@pytest.mark.parametrize(
    ("doc", "description"),
    [
        ("Go.\n\nArgs:\n    city: Where to.\n    days: How\n        long.", "Go."),
        ("Go.\n\nArgs:\n  city: Where to.\n\n  days: How long.\n\nOnce!", "Go.\n\nOnce!"),
        (":param city: Where to.\n:param days: How long.\n:returns: km", ":returns: km"),
        (
            "Go.\n\nParameters\n----------\ncity\n    Where to.\ndays\n    How long.\n\n"
            "Notes\n-----\nOnce!",
            "Go.\n\nNotes\n-----\nOnce!",
        ),
        ("Args:\n    city: Where to.\n    days: How long.", ""),
        ("\n    Args:\n        city: Where to.\n        days: How long.\n    ", ""),
        ("注意：走。\n\nArgs:\n    city：Where to.\n    days（int）：How long.", "注意：走。"),
        ("Go.\n\n:param city: Where to.\n:param days: How long.", "Go."),
        ("Go.\n\nParameters\n----------\ncity\n    Where to.\ndays : int\n    How long.", "Go."),
    ],
)
def test_descriptions_come_from_docstrings_of_any_style(doc, description):
    def f(city, days): ...

    f.__doc__ = doc
    assert metadata(f).description == description
    assert [p.description for p in metadata(f).parameters] == ["Where to.", "How long."]


def test_the_output_has_a_schema():
    def book() -> Booking: ...

    assert metadata(book).output_schema["properties"]["n"]["type"] == "integer"


def test_changing_metadata_changes_no_other_function():
    def f() -> int: ...

    metadata(f).output_schema["type"] = "changed"
    assert metadata(f).output_schema == {"type": "integer"}
