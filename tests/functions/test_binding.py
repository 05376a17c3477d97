import json
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Literal, TypedDict

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, ConfigDict, Field

from kernlet import ArgumentError, Kernel, KernelArguments, KernelFunction, converter, run_sync


async def bound(annotation, value):
    async def f(x: annotation):
        return x

    return (await Kernel().invoke(f, x=value)).value


@dataclass
class Param:
    times: int = 1
    separator: str = ";"


class ParamModel(BaseModel):
    times: int = 1
    separator: str = ";"


class ParamDict(TypedDict, total=False):
    times: int
    separator: str


class Seat(BaseModel):
    row: int


class Strict(BaseModel, strict=True):
    day: date


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int


class Dog(BaseModel):
    kind: Literal["dog"]
    lives: str


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (bool, "false", False),
        (bool, "True", True),
        (int, "3", 3),
        (int, 3.0, 3),
        (int, "9007199254740993", 9007199254740993),
        (float, 2, 2.0),
        (float, "0.5", 0.5),
        (Decimal, "0.10", Decimal("0.10")),
        (Decimal, 0.1, Decimal("0.1")),
        (Decimal | None, 2**70, Decimal(2**70)),
        (Iterable[int], ["1"], [1]),
        (Strict, {"day": "2027-01-02"}, Strict(day=date(2027, 1, 2))),
        (list[int], "[4,5]", [4, 5]),
        (tuple[int, str], '[4, "5"]', (4, "5")),
        (list[list[int]], ["[1]", [2]], [[1], [2]]),
        (list[int] | list[str], ["1"], ["1"]),
        (str | None, None, None),
        (str | None, "null", "null"),
        (int | None, "7", 7),
        (int | str, "7", "7"),
        (str, "[1]", "[1]"),
        (str, 12345, "12345"),
        (str, {"雨": True}, '{"雨":true}'),
        (date, "2027-01-02", date(2027, 1, 2)),
        (dict[str, Seat], {"A": {"Row": "1"}}, {"A": Seat(row=1)}),
        (Cat | Dog, {"Kind": "dog", "Lives": "1"}, Dog(kind="dog", lives="1")),
    ],
)
async def test_values_convert(annotation, value, expected):
    result = await bound(annotation, value)
    assert (result, type(result)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (int, 2.9),
        (int, "2.9"),
        (int, True),
        (int, ""),
        (int, None),
        (str, None),
        (bool, 2),
        (Decimal, 12345678901234567.89),
        (Iterable[int], [1, "a"]),
        (float, 2**53 + 1),
        (list[int], [1, True]),
        (list[str], "one"),
        (datetime, "2024"),
        (date, 86400),
        (date, datetime(2027, 1, 2, 3)),
        (Param, {"times": 1, "Times": 2}),
        (list, "[" * 100_000),
    ],
)
async def test_a_conversion_that_would_lose_something_is_an_error(annotation, value):
    with pytest.raises(ArgumentError, match="Wrong value for parameter 'x' of f"):
        await bound(annotation, value)


@pytest.mark.parametrize("kind", [Param, ParamModel, ParamDict])
async def test_a_json_string_binds_to_an_object_and_no_key_is_dropped(kind):
    assert await bound(kind, '{"Times": 3, "Separator": ","}') == kind(times=3, separator=",")
    with pytest.raises(ArgumentError, match=r"\[0\]\.tmes: unknown key"):
        await bound(list[kind], '[{"tmes": 3}]')


async def test_a_model_keeps_its_own_rules_for_keys():
    class Open(BaseModel):
        model_config = ConfigDict(extra="allow")
        a: int

    class Aliased(BaseModel):
        model_config = ConfigDict(populate_by_name=True)
        seat_row: int = Field(alias="seatRow")

    assert (await bound(Open, {"a": 1, "b": 2})).b == 2
    assert (await bound(tuple[Open, Param], [{"a": 1, "b": 2}, {}]))[0].b == 2
    with pytest.raises(ArgumentError, match="tmes: unknown key"):
        await bound(tuple[Open, Param], [{"a": 1}, {"tmes": 2}])
    assert (await bound(Aliased, {"seat_row": 1})).seat_row == 1


async def test_an_object_of_any_class_is_passed_as_it_is():
    class Connection: ...

    connection = Connection()
    assert await bound(Connection, connection) is connection
    with pytest.raises(ArgumentError, match="instance of"):
        await bound(Connection, "text")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(st.dictionaries(st.text(), JSON))
def test_json_text_arrives_as_the_value_that_it_spells(value):
    assert run_sync(bound(dict, json.dumps(value))) == value


@pytest.mark.parametrize("base", [object, BaseModel])
async def test_a_converter_serves_arguments_and_results(base):
    def parse(text):
        return Money(cents=int(Decimal(text.removeprefix("$")) * 100) if "$" in text else int(text))

    @converter(parse=parse, format=lambda money: f"${money.cents / 100:.2f}")
    class Money(base):
        cents: int

    if base is object:
        dataclass(Money)

    def total(first: Money, others: list[Money]) -> dict[str, Money]:
        return {"sum": Money(cents=first.cents + sum(other.cents for other in others))}

    kernel, function = Kernel(), KernelFunction.from_method(total)
    result = await kernel.invoke(function, first="$1.50", others=["$2", Money(cents=1)])
    assert result.text == '{"sum":"$3.51"}'
    assert function.metadata.input_schema["properties"]["first"] == {"type": "string"}
    assert function.metadata.output_schema["additionalProperties"] == {"type": "string"}
    with pytest.raises(ArgumentError, match="'first'"):
        await kernel.invoke(function, first="a lot", others=[])


def append_day(input: str, day: str = "?", *, Day2: int = 0):
    return f"{input}{day}{Day2}"


async def test_a_missing_argument_is_named():
    kernel = Kernel()
    kernel.add_plugin([append_day], "text")
    with pytest.raises(ArgumentError) as caught:
        await kernel.invoke("text.append_day", day="x")
    assert str(caught.value) == "Missing value for parameter 'input' of text.append_day"


async def test_names_match_exactly_and_then_in_any_case():
    def f(x: int, X: int = 0):
        return x, X

    assert (await Kernel().invoke(append_day, INPUT="a", day2="1")).value == "a?1"
    assert (await Kernel().invoke(append_day, {"input": "old"}, Input="new")).value == "new?0"
    assert (await Kernel().invoke(f, x=1)).value == (1, 0)
    with pytest.raises(ArgumentError, match="could mean"):
        await Kernel().invoke(append_day, {"Input": "a", "INPUT": "b"})


async def test_a_misspelt_keyword_is_an_error_but_arguments_may_hold_more():
    assert (await Kernel().invoke(append_day, KernelArguments("a", other=1))).value == "a?0"
    with pytest.raises(ArgumentError, match=r"Unknown argument 'dya'.*Did you mean 'day'"):
        await Kernel().invoke(append_day, "a", dya="x")


async def test_reserved_names_go_in_arguments():
    def f(settings: str, context: str, function: str, arguments: str):
        return settings + context + function + arguments

    result = await Kernel().invoke(
        f, {"settings": "a", "context": "b"}, function="c", arguments="d"
    )
    assert result.value == "abcd"


async def test_positional_only_and_open_keywords():
    def f(a: int, b: int = 2, /, **rest: float):
        return a, b, rest

    assert (await Kernel().invoke(f, a="1", z="2")).value == (1, 2, {"z": 2.0})
