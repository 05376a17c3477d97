import enum
import math
import uuid
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field, RootModel, SecretStr, computed_field, field_validator

from kernlet import ArgumentError, FunctionContext, FunctionResult, Image, Kernel, Media, Usage
from kernlet.planners import HandlebarsPlan
from kernlet.plugins import Binary
from tests.support.chats import AUTO, asking
from tests.support.provider import call

KEY = "sk-not-a-real-key-123"


class Colour(enum.Enum):
    RED = 1


class Point(NamedTuple):
    x: int
    y: int


@dataclass(frozen=True)
class User:
    name: str
    extra: object = None


class Price(BaseModel):
    cents: int = Field(alias="amount")

    @field_validator("cents")
    @classmethod
    def _in_cents(cls, amount):
        return amount * 100

    @computed_field
    @property
    def free(self) -> bool:
        return not self.cents


class Days(RootModel[list[date]]):
    pass


class Patch(BaseModel):
    name: str = ""
    city: str = ""


class Login(BaseModel):
    password: SecretStr


@dataclass
class Session:
    name: str
    _token: str = ""


def today():
    return date(2027, 1, 2)


VALUES = [
    (1, (2.0, [True, None])),
    {1: "a", (2, 3): b"\xff"},
    {"$": "tuple", "data": [1]},
    {"a"},
    frozenset([1]),
    [math.nan, -math.inf, 2**70, "\ud800"],
    [date(2027, 1, 2), Decimal("1.10"), uuid.UUID(int=1), Path("a"), Colour.RED],
    User("ann", Point(1, 2)),
    Price(amount=3),
    Days([date(2027, 1, 2)]),
    Binary(b"\xff", "image/png"),
    Usage(1, 2),
    FunctionResult({"day": date(2027, 1, 2)}, Usage(1, 2), "stop"),
    datetime(2027, 1, 2, tzinfo=ZoneInfo("Europe/Oslo")),
    [Image("https://example.com/a.png")],
    [Media.from_bytes(b"%PDF-1.4", "application/pdf", name="a.pdf")],
]


async def test_values_cross_as_they_are(runs, serve, queue):
    seen = []

    def same(value, c: FunctionContext):
        seen.append(repr((value, c.context)))
        return value

    await serve(Kernel(plugins=[same]))
    run = await runs.run(queue, {"input": VALUES}, *["functions.same"] * 2, context=User("ann"))
    assert repr((await run.result()).value) == repr(VALUES)
    assert seen == [repr((VALUES, User("ann")))] * 2


async def test_a_model_remembers_which_fields_were_given(runs, serve, queue):
    def changes(patch: Patch):
        return patch.model_dump(exclude_unset=True)

    await serve(Kernel(plugins=[changes]))
    run = await runs.invoke(queue, "functions.changes", {"patch": Patch(name="a")})
    assert (await run.result()).value == {"name": "a"}


async def test_a_class_with_no_importable_name_is_known_by_the_return_type(runs, serve, queue):
    @dataclass
    class Trip:
        day: date

    def trip() -> list[Trip]:
        return [Trip(date(2027, 1, 2))]

    await serve(Kernel(plugins=[trip]))
    result = await (await runs.invoke(queue, "functions.trip")).result()
    assert result.text == '[{"day":"2027-01-02"}]'
    plan = HandlebarsPlan("{{#each (functions-trip)}}{{day.year}}{{/each}}")
    assert (await (await runs.plan(queue + "b", plan)).result()).text == "2027"


@pytest.mark.parametrize("value", [Login(password=KEY), Session("a", KEY)], ids=["secret", "field"])
async def test_a_secret_is_neither_stored_nor_replaced(provider, runs, serve, queue, value):
    def get() -> type(value):
        return value

    await serve(provider.script(call("p-get")).kernel(get))
    with pytest.raises(ArgumentError, match="cannot cross"):
        await runs.invoke(queue, "p.get", {"a": [value]})
    step, chat = await runs.run(queue, "", "p.get"), await runs.chat(queue + "b", asking(), AUTO)
    with pytest.raises(ArgumentError, match=r"p\.get ran, but .* cannot cross"):
        await step.result()
    assert (await chat.result()).call_results[0].value is None
    for run in (step, chat):
        events = (await run.handle.fetch_history()).events
        assert KEY.encode() not in b"".join(event.SerializeToString() for event in events)


async def test_a_functions_whole_result_crosses(runs, serve, queue):
    def cut():
        return FunctionResult("a", finish_reason="length", metadata={"day": date(2027, 1, 2)})

    kernel = await serve(Kernel(plugins=[cut]))
    assert await (await runs.invoke(queue, "functions.cut")).result() == await kernel.invoke(cut)


async def test_output_is_typed_at_the_round_limit(provider, runs, serve, queue):
    await serve(provider.script('{"value": ["2027-01-02"]}').kernel(today))
    run = await runs.chat(queue, asking(), AUTO | {"budget": {"rounds": 0}}, output=list[date])
    result = await run.result()
    assert (result.finish_reason, result.value) == ("round_limit", [date(2027, 1, 2)])


async def test_output_is_validated_once(provider, runs, serve, queue):
    await serve(provider.script('{"amount": 3}').kernel())
    assert (await (await runs.chat(queue, asking(), output=Price)).result()).value.cents == 300
