import subprocess
import sys

import pytest

from kernlet import (
    ArgumentError,
    ChatHistory,
    ChatService,
    ConfigurationError,
    EmbeddingService,
    HistoryError,
    Kernel,
    Message,
    NotFoundError,
    PromptExecutionSettings,
)
from kernlet.filters import Invocation
from kernlet.plugins import TextPlugin
from kernlet.services import Reply
from tests.support.chats import asking


async def test_services_are_chosen_by_id_or_model_id(provider):
    small, big = provider.service("mini"), provider.service("maxi")
    kernel = Kernel({"small": small, "big": big})
    for settings in (None, {"service_id": "big"}, {"model_id": "maxi"}):
        await kernel.invoke_prompt("hi", settings=settings)
    assert [request["model"] for request in provider.requests] == ["mini", "maxi", "maxi"]
    assert kernel.get_service(ChatService) is small
    assert kernel.get_service(ChatService, "big") is kernel.get_service(ChatService, "maxi") is big
    with pytest.raises(NotFoundError, match="Did you mean 'big'"):
        await kernel.chat(asking(), {"service_id": "bgi"})
    with pytest.raises(NotFoundError, match="no EmbeddingService"):
        kernel.get_service(EmbeddingService)


async def test_a_service_needs_only_one_method():
    class Parrot:
        model_id = "parrot"

        async def complete(self, request, emit=None):
            return Reply(Message.of("assistant", request.messages[-1].text))

    assert [c.text async for c in Kernel(Parrot()).invoke_prompt_stream("{{$a}}", a="hi")] == ["hi"]


async def test_the_builder(provider):
    async def twice(context: Invocation, next):
        context.arguments["input"] *= 2
        await next(context)

    builder = Kernel.builder().with_service(provider.service()).with_plugin(TextPlugin(), "t")
    kernel = builder.with_filter(twice).build()
    assert (await kernel.invoke("t.uppercase", "a")).text == "AA"
    assert builder.build() is not kernel


async def test_mistakes_fail_before_anything_is_sent(provider):
    kernel = provider.kernel()
    with pytest.raises(ArgumentError, match="Missing value for parameter 'name'"):
        await kernel.invoke_prompt("Hi {{$name}}", nme="x")
    with pytest.raises(HistoryError, match="empty"):
        await kernel.chat(ChatHistory())
    with pytest.raises(HistoryError, match="invoke_prompt"):
        await kernel.chat("hello")
    with pytest.raises(ArgumentError, match="UTF-8"):
        await kernel.chat(asking("\ud800"))
    with pytest.raises(NotFoundError, match="no ChatService"):
        await Kernel().invoke_prompt("Hi")
    assert provider.requests == []


@pytest.mark.parametrize(
    ("services", "problem"),
    [
        ("gpt-4o", "provider:model"),
        ("opnai:x", "Did you mean 'openai'"),
        (TextPlugin(), "plugins="),
    ],
)
def test_what_is_not_a_service_is_refused(services, problem):
    with pytest.raises(ConfigurationError, match=problem):
        Kernel(services)


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"temprature": 1}, "Did you mean 'temperature'"),
        ({"max_tokens": "many"}, "'max_tokens' cannot be 'many': it takes a whole number"),
        ({"function_call_behavior": "atuo"}, "Did you mean 'auto'"),
        ({"budget": {"round": 1}}, "unknown field `round`"),
    ],
)
def test_faulty_settings_are_refused(settings, problem):
    with pytest.raises(ConfigurationError, match=problem):
        PromptExecutionSettings.of(settings)


async def test_a_system_prompt_is_sent_but_not_recorded(provider):
    history = asking()
    await provider.kernel().chat(history, {"system_prompt": "Be terse.", "stop": "END"})
    assert (provider.said[0], provider.last["stop"]) == (("system", "Be terse."), ["END"])
    assert history[0].role == "user"


def test_importing_loads_nothing_heavy():
    heavy = {
        "aiohttp",
        "pydantic",
        "yaml",
        "click",
        "rich",
        "jinja2",
        "jsonschema",
        "opentelemetry",
    }
    code = f"import sys, kernlet; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
