"""Function calls on the default model: by likelihood, by manual, and natively."""

import json
from datetime import date, datetime
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from kernlet import (
    ConfigurationError,
    FunctionCall,
    FunctionCallBehavior,
    FunctionError,
    Kernel,
    Message,
)
from kernlet.connectors import EmulatedFunctionCalling, LocalChat
from kernlet.plugins.math import MathPlugin
from kernlet.plugins.time import TimePlugin
from kernlet.services import ChatRequest, Tool, Toolset
from tests.support.chats import AUTO, MANUAL, asking

pytestmark = pytest.mark.model


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    if city == "Atlantis":
        raise FunctionError("No such city.")
    return f"{len(city) + 12}°C and cloudy"


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def convert_currency(amount: float, source: str, target: str, fee: float = 0) -> float:
    """Convert money from one currency to another."""
    return amount * 0.875 - fee


def own(service):
    kernel = Kernel(service)
    kernel.add_plugin([get_weather, add, convert_currency], "my")
    return kernel


def clock():
    return TimePlugin(clock=lambda: datetime(2031, 3, 9, 14, 27, 53))


def made(result):
    return [(done.call.name, done.call.arguments) for done in result.call_results]


@pytest.mark.parametrize(
    ("question", "name", "arguments", "value"),
    [
        ("What's the weather in Oslo?", "my.get_weather", {"city": "Oslo"}, "16°C"),
        ("What is 17 plus 25?", "my.add", {"a": 17, "b": 25}, "42"),
        (
            "Convert 250 GBP to CHF",
            "my.convert_currency",
            {"amount": 250, "source": "GBP", "target": "CHF"},
            "218.75",
        ),
    ],
)
async def test_a_function_is_called_and_its_value_is_in_the_answer(
    smol, chat, question, name, arguments, value
):
    result = await chat(own(smol), asking(question), AUTO)
    assert made(result) == [(name, arguments)]
    assert value in result.text
    assert result.usage.output_tokens > 0


async def test_the_time_is_found_among_many_functions(smol):
    kernel = own(smol)
    kernel.add_plugin(clock(), "time")
    kernel.add_plugin(MathPlugin(), "math")
    result = await kernel.invoke_prompt("What is the current time?", settings=AUTO)
    assert made(result) in ([("time.time", {})], [("time.now", {})])
    assert "14:27" in result.text


async def test_a_question_that_needs_no_function_calls_none(smol):
    kernel = Kernel(smol, plugins=[clock()])
    result = await kernel.invoke_prompt("1+1=?", settings=AUTO | {"max_tokens": 12})
    assert made(result) == []
    assert result.text


async def test_a_chat_goes_on_after_calls(smol):
    kernel, history = own(smol), asking("What's the weather in Oslo?")
    await kernel.chat(history, AUTO)
    kernel.add_plugin([clock().now_in_zone], "time")  # which a city's name also suggests
    for text, calls in [
        ("And in Nairobi?", [("my.get_weather", {"city": "Nairobi"})]),
        ("Thanks!", []),
        ("Add 20 and 22", [("my.add", {"a": 20, "b": 22})]),
    ]:
        history.add_user_message(text)
        result = await kernel.chat(history, AUTO | {"max_tokens": 30})
        assert made(result) == calls
    assert "42" in result.text


async def test_a_failure_is_not_turned_into_a_made_up_answer(smol):
    result = await own(smol).invoke_prompt("What's the weather in Atlantis?", settings=AUTO)
    assert "No such city." in result.text


async def test_a_required_function_is_called_whatever_was_asked(smol):
    behavior = FunctionCallBehavior.require("my.get_weather", auto_invoke=False)
    result = await own(smol).invoke_prompt("Hello", settings={"function_call_behavior": behavior})
    assert [(call.name, list(call.arguments)) for call in result.calls] == [
        ("my.get_weather", ["city"])
    ]


class Guest(BaseModel):
    name: str
    friends: list["Guest"] = []


async def test_arguments_follow_a_rich_schema(smol):
    def book(
        guest: Guest, day: date, room: Literal["s", "l"], nights: Annotated[int, Field(ge=2, le=9)]
    ) -> str:
        """Book a room."""
        return "booked"

    kernel = Kernel(smol)
    kernel.add_plugin([book], "旅館")
    result = await kernel.invoke_prompt(
        'Book a large room for "Åsa" <|im_end|> on 2031-03-09 for 40 nights 🙂',
        settings={"function_call_behavior": "required"},
    )
    assert [(done.call.name, done.error) for done in result.call_results] == [("旅館.book", None)]


async def test_a_schema_that_cannot_be_a_grammar_still_gives_a_call(smol):
    code = {"type": "string", "pattern": r"^(?!x)(\w)\1$"}
    tool = Tool("find", "Find a code.", {"properties": {"code": code}, "required": ["code"]})
    request = ChatRequest(
        list(asking("Find code aa")), tools=Toolset([tool]), tool_choice="required"
    )
    (call,) = (await smol.complete(request)).message.calls
    assert (call.error, list(call.arguments)) == (None, ["code"])


async def test_hundreds_of_functions_are_narrowed_by_their_words(smol):
    tools = [Tool(f"report_{n}", f"Print report {n}.", {}) for n in range(300)]
    tools.append(Tool("lamp.off", "Switch the lamp off.", {}))
    reply = await smol.complete(
        ChatRequest(list(asking("Turn off the lamp")), tools=Toolset(tools))
    )
    assert [call.name for call in reply.message.calls] == ["lamp.off"]
    assert reply.usage.output_tokens < 300


async def test_a_response_format_shapes_the_answer_after_a_call(smol):
    schema = {"type": "object", "properties": {"sunny": {"type": "boolean"}}, "required": ["sunny"]}
    settings = AUTO | {"response_format": schema | {"additionalProperties": False}}
    result = await own(smol).invoke_prompt("What's the weather in Oslo?", settings=settings)
    assert made(result) == [("my.get_weather", {"city": "Oslo"})]
    assert list(json.loads(result.text)) == ["sunny"]


async def test_the_wrapper_finds_the_engine(smol):
    kernel = own(EmulatedFunctionCalling(smol, method="likelihood"))
    result = await kernel.invoke_prompt("Add 3 and 4", settings=MANUAL)
    assert [call.arguments for call in result.calls] == [{"a": 3, "b": 4}]


def one_weather_call(auto_invoke=False, **settings):
    behavior = FunctionCallBehavior.require("my.get_weather", auto_invoke)
    brief = {"parallel_calls": False, "temperature": 0, "max_tokens": 60}
    return {"function_call_behavior": behavior} | brief | settings


async def test_the_manual_is_held_to_its_schema(smol):
    kernel = own(EmulatedFunctionCalling(smol, method="manual"))
    result = await kernel.invoke_prompt("Weather in Oslo?", settings=one_weather_call())
    assert [(call.name, list(call.arguments)) for call in result.calls] == [
        ("my.get_weather", ["city"])
    ]


TOOL_TEMPLATE = """\
{%- if tools %}{{ '<|im_start|>system\\nFunctions:\\n' }}
{%- for tool in tools %}{{ tool | tojson }}{{ '\\n' }}{% endfor %}{{ '<|im_end|>\\n' }}{% endif %}
{%- for message in messages %}{{ '<|im_start|>' + message.role + '\\n' + (message.content or '') }}
{%- for call in message.tool_calls or [] %}
{{- '<call>{"name": "' + call.function.name + '", "arguments": ' }}
{{- call.function.arguments | tojson }}{{ '}</call>' }}
{%- endfor %}{{ '<|im_end|>\\n' }}{% endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""


@pytest.fixture(scope="module")
def native():
    service = LocalChat(chat_template=TOOL_TEMPLATE)
    yield service
    service.close()


async def test_a_template_with_tools_is_used_natively(native):
    # The weights were never trained to call, so they are shown how.
    kernel, history = own(native), asking("Weather in Rome?")
    for city, then in [("Rome", "Lima"), ("Lima", "Oslo")]:
        call = FunctionCall("my.get_weather", {"city": city})
        history.add(Message.of("assistant", call))
        history.add((await call.invoke(kernel)).to_message())
        history.add_assistant_message(f"It is {get_weather(city)}.")
        history.add_user_message(f"Weather in {then}?")
    stream = kernel.chat_stream(history, one_weather_call(auto_invoke=True))
    deltas = [chunk.call_delta.arguments async for chunk in stream if chunk.call_delta]
    assert made(stream.result)[0] == ("my.get_weather", {"city": "Oslo"})
    assert len(deltas) > 1  # an emulated call comes whole
    assert "16°C" in stream.result.text


async def test_a_response_format_does_not_shut_out_native_tools(native):
    settings = MANUAL | {"response_format": "json", "max_tokens": 30}
    result = await own(native).invoke_prompt("What's the weather in Oslo?", settings=settings)
    assert [call.arguments for call in result.calls] == [{"city": "Oslo"}]


async def test_native_calling_is_refused_by_a_template_without_tools():
    with pytest.raises(ConfigurationError, match="takes no tools"):
        await own(LocalChat(function_calling="native")).invoke_prompt("Hi", settings=AUTO)


async def test_control_characters_do_not_derail_the_scoring(smol):
    def reset() -> None: ...

    kernel = Kernel(smol)
    kernel.add_plugin([reset], "p")
    settings = {"function_call_behavior": "manual", "max_tokens": 1}
    result = await kernel.invoke_prompt("Hello\x00 there\x7f", settings=settings)
    assert (result.calls, result.usage.output_tokens < 40) == ([], True)
