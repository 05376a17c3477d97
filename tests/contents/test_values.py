import enum
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import PurePosixPath

import pytest
from pydantic import BaseModel, SecretStr

from kernlet import ArgumentError, Kernel, PromptTemplate
from kernlet.contents import to_text
from tests.support.chats import AUTO, asking
from tests.support.provider import call


@dataclass
class Point:
    x: int
    _cache: int = 0


class Login(BaseModel):
    day: date
    password: SecretStr


class Size(enum.StrEnum):
    BIG = "big"


class Plain:
    def __init__(self):
        self.name, self._hidden = "n", 1


@pytest.mark.parametrize(
    ("value", "text"),
    [(0, "0"), (False, "false"), ({"ok": True, "雨": None}, '{"ok":true,"雨":null}'), ("", "")],
)
async def test_a_result_is_the_same_text_in_a_template_and_to_the_model(provider, value, text):
    def f():
        return value

    kernel = provider.script(call("p-f")).kernel(f)
    await kernel.chat(asking(), AUTO)
    assert provider.said[-1] == ("tool", text)
    assert str(await PromptTemplate("{{p.f}}").render(kernel)) == text


async def test_a_result_passed_on_is_its_text_without_its_history(provider):
    kernel = provider.script("Oslo").kernel()
    city = await kernel.invoke_prompt("A private question")
    await kernel.invoke_prompt("Describe {{$city}} and {{$all}}", city=city, all=[city])
    assert provider.said[-1] == ("user", 'Describe Oslo and ["Oslo"]')


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (date(2027, 1, 2), "2027-01-02"),
        ({date(2027, 1, 2): Decimal("1.10"), 1: {2, 1}}, '{"2027-01-02":"1.10","1":[1,2]}'),
        ([Point(1), Size.BIG, PurePosixPath("a/b"), Plain()], '[{"x":1},"big","a/b",{"name":"n"}]'),
        (Login(day=date.min, password="pw"), '{"day":"0001-01-01","password":"**********"}'),
        ([float("nan"), 2**64 + 3], "[NaN,18446744073709551619]"),
    ],
)
def test_other_values_are_json(value, text):
    assert to_text(value) == text


async def test_a_value_with_no_text_form_fails_only_when_text_is_needed():
    thing, circle = object(), []
    circle.append(circle)
    result = await Kernel().invoke(lambda: thing)
    assert result.value is thing
    with pytest.raises(ArgumentError, match="no text form"):
        str(result)
    with pytest.raises(ArgumentError, match="refers to itself"):
        to_text(circle)
