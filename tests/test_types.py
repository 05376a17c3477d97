"""What `mypy --strict` makes of a user's program."""

import re
import typing

import msgspec
import pytest

from kernlet import Budget, FunctionContext, Kernel, PromptExecutionSettings, SettingsDict
from kernlet.filters import Invocation, Next
from kernlet.settings import BudgetDict

PARTS = """
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any, assert_type
from kernlet import *
from kernlet.assistants import Assistant
from kernlet.filters import Invocation, ModelCall, Next

@dataclass
class User:
    name: str

@kernel_function(approval=True)
def double(x: int) -> int:
    return 2 * x

async def greet(ctx: FunctionContext[User]) -> str:
    return ctx.context.name

kernel = Kernel[User]("openai:gpt-5.6-sol", identify=lambda user: user.name)
assistant = Assistant(kernel)
"""

RIGHT = """
def lines() -> Iterator[str]: yield "a"
async def numbers() -> AsyncIterator[int]: yield 1
async def whole() -> FunctionResult[int]: return FunctionResult(1)
def names() -> list[str]: return []

async def main(plain: Kernel, function: KernelFunction, loaded: dict[str, Any]) -> None:
    assert_type(double(1), int)
    assert_type((await kernel.invoke(double, x=1)).value, int)
    assert_type((await kernel.invoke(greet, context=User("a"))).value, str)
    assert_type((await kernel.invoke(lines)).value, list[str])
    assert_type((await kernel.invoke(names)).value, list[str])
    assert_type((await kernel.invoke(numbers)).value, list[int])
    assert_type((await kernel.invoke(whole)).value, int)
    assert_type((await kernel.invoke(double, output=float)).value, float)
    assert_type((await kernel.invoke("p.f")).value, Any)
    assert_type((await kernel.invoke(function)).value, Any)
    assert_type(kernel.invoke_stream(greet).result.value, str)
    assert_type(kernel.invoke_stream("p.f", output=int).result.value, int)
    assert_type((await assistant.send("t", "a", output=int)).value, int)
    assert_type((await kernel.invoke_prompt("a", output=list[int], b=1)).value, list[int])
    assert_type(run_sync(kernel.chat(ChatHistory(), output=int | None)).value, int | None)
    assert_type(kernel.get_service(ChatService), ChatService)
    await plain.invoke("p.f", context=object())
    await Assistant("openai:gpt-5.6-sol").send("t", "a", context=5)
    await Kernel().chat(ChatHistory(), {"function_call_behavior": "auto", "budget": {"calls": 3}})
    await plain.chat(ChatHistory(), PromptExecutionSettings.of(loaded))
"""

SLIPS = """
async def main(ctx: FunctionContext[User], call: ModelCall[User]) -> None:
    print(ctx.context.nmae)
    print(call.context.id)
    await assistant.send("t", "Hi", context="ann")
    await kernel.invoke_prompt("Hi", settings={"temprature": 0})
    await kernel.invoke_prompt("Hi", settings={"max_tokens": "100"})
    await kernel.chat(ChatHistory(), {"function_call_behavior": "automatic"})
    (await kernel.invoke(double, x=1)).value.upper()
    kernel.invoke(greet).value
    KernelFunction.from_method(double, aproval=True)
    await kernel.invoke(double, y=1)
"""


@pytest.fixture
def mypy(program, tmp_path):
    def check(source):
        (tmp_path / "user.py").write_text(source)
        return program("-m", "mypy", "--strict", "--follow-imports=silent", "user.py").stdout

    return check


def test_mypy_passes_a_right_program_and_catches_nine_slips_of_ten(mypy):
    said = mypy(PARTS + RIGHT)
    assert said.startswith("Success"), said
    source = PARTS + SLIPS
    numbers = set(map(int, re.findall(r"user.py:(\d+): error", mypy(source))))
    caught = [line for number, line in enumerate(source.splitlines(), 1) if number in numbers]
    # The last is left to run time: Python cannot type a function's keywords beside `settings=`.
    assert caught == SLIPS.splitlines()[2:-1]


@pytest.mark.parametrize(
    ("plain", "struct"), [(SettingsDict, PromptExecutionSettings), (BudgetDict, Budget)]
)
def test_a_typed_dict_has_the_keys_of_its_class(plain, struct):
    assert list(typing.get_type_hints(plain)) == [f.name for f in msgspec.structs.fields(struct)]


async def test_subscripted_types_are_injected_and_choose_a_filters_steps():
    def who(ctx: FunctionContext[str], own: Kernel[str], also: FunctionContext[str] | None = None):
        return ctx.context, own, also.context

    seen = []

    async def note(step: Invocation[str], next: Next):
        seen.append(step.context)
        await next(step)

    kernel = Kernel[str](plugins=[who], filters=[note])
    assert kernel.get_function("functions", "who").metadata.parameters == ()
    assert (await kernel.invoke(who, context="ann")).value == ("ann", kernel, "ann")
    assert seen == ["ann"]
