"""Chat and text on a real model."""

import asyncio
import json
import time

import pytest

from kernlet import (
    ArgumentError,
    ChatHistory,
    ConfigurationError,
    ContextLengthError,
    Image,
    Kernel,
    KernelWarning,
    Message,
    PromptExecutionSettings,
)
from kernlet.connectors import LocalChat, LocalText
from tests.support.chats import SMOL, asking

pytestmark = pytest.mark.model

BRIEF = {"temperature": 0, "max_tokens": 20}
CITY = {
    "type": "object",
    "properties": {"city": {"enum": ["Paris", "Rome"]}},
    "required": ["city"],
    "additionalProperties": False,
}


async def test_it_answers_with_usage(smol, chat):
    result = await chat(Kernel(smol), asking("What is the capital of France?"), BRIEF)
    assert "Paris" in result.text
    assert result.usage.input_tokens > 7
    assert 0 < result.usage.output_tokens <= 20
    assert result.metadata["model"] == SMOL


async def test_it_sees_earlier_turns(smol):
    history = ChatHistory()
    history.add_user_message("My dog is called Biscuit.")
    history.add_assistant_message("That is a nice name.")
    history.add_user_message("What is my dog called?")
    assert "Biscuit" in (await Kernel(smol).chat(history, BRIEF)).text


async def test_leaving_a_stream_stops_the_generation(smol):
    kernel = Kernel(smol)
    endless = {"max_tokens": 8000, "extra": {"ignore_eos": True}}
    async for _ in kernel.invoke_prompt_stream("Tell a story", settings=endless):
        break
    # Requests take turns, so this one would wait minutes for the first.
    await asyncio.wait_for(kernel.invoke_prompt("Hi", settings={"max_tokens": 1}), 10)


async def test_a_timeout_stops_a_generation_that_is_not_streamed(smol):
    kernel = Kernel(smol)
    await smol.load()
    endless = {"max_tokens": 8000, "extra": {"ignore_eos": True}}
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(kernel.invoke_prompt("Tell a story", settings=endless), 0.3)
    await asyncio.wait_for(kernel.invoke_prompt("Hi", settings={"max_tokens": 1}), 10)


async def test_loading_leaves_the_event_loop_free():
    loading = asyncio.create_task(LocalChat(SMOL).load())
    began, ticks = time.perf_counter(), 0
    while not loading.done():
        await asyncio.sleep(0.005)
        ticks += 1
    await loading
    assert ticks * 0.005 > (time.perf_counter() - began) / 2


async def test_a_long_prompt_is_a_context_length_error(smol, chat):
    with pytest.raises(ContextLengthError, match="8192"):
        await chat(Kernel(smol), asking("word " * 9000))


async def test_a_response_format_is_enforced(smol, chat):
    result = await chat(Kernel(smol), asking("Name a city."), {"response_format": CITY})
    assert json.loads(result.text)["city"] in ("Paris", "Rome")


async def test_several_choices(smol):
    result = await Kernel(smol).invoke_prompt("Hi", settings={"choices": 5, "max_tokens": 3})
    assert len(result.choices) == 5
    with pytest.raises(ConfigurationError, match="at most 5 choices"):
        await Kernel(smol).invoke_prompt("Hi", settings={"choices": 6})


async def test_settings_that_cannot_be_honoured_are_reported_once(smol):
    with pytest.warns(KernelWarning) as said:
        for _ in range(2):
            settings = {"cache": "long", "user": "u1", "max_tokens": 1}
            await Kernel(smol).invoke_prompt("Hi", settings=settings)
    assert sorted(str(warning.message).split("'")[1] for warning in said) == ["cache", "user"]


async def test_an_image_is_refused(smol):
    history = ChatHistory()
    history.add(Message.of("user", "Look", Image.from_bytes(b"\x89PNG")))
    with pytest.raises(ArgumentError, match="images"):
        await Kernel(smol).chat(history)


@pytest.mark.parametrize("token", ["<|im_end|>", "<|im_start|>", "<repo_name>"])
async def test_a_special_token_in_a_value_is_text(smol, token):
    async def tokens(text):
        result = await Kernel(smol).invoke_prompt("{{$x}}", x=text, settings={"max_tokens": 1})
        return result.usage.input_tokens

    # Read as the special token, it would count as one.
    assert await tokens(f"a{token}b") - await tokens("a b") > 3


async def test_text_is_continued_streamed_or_under_a_schema():
    service, pieces = LocalText(), []

    async def emit(chunks):
        pieces.extend(chunk.text for chunk in chunks)

    brief = PromptExecutionSettings(temperature=0, max_tokens=6)
    reply = await service.generate("Monday, Tuesday, Wednesday,", brief, emit)
    assert reply.message.text.startswith(" Thursday")
    assert (len(pieces), "".join(pieces)) == (6, reply.message.text)
    assert (reply.finish_reason, reply.usage.output_tokens) == ("length", 6)
    shaped = await service.generate("A city: ", PromptExecutionSettings(response_format=CITY))
    assert json.loads(shaped.message.text)["city"] in ("Paris", "Rome")
    assert (await service.generate("<|im_end|>", brief)).usage.input_tokens > 3
