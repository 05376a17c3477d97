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
    InputVariable,
    Kernel,
    KernelArguments,
    KernelFunction,
    KernelWarning,
    Message,
    NotFoundError,
    PromptExecutionSettings,
    PromptTemplateConfig,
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


@pytest.mark.parametrize(
    "settings",
    [PromptExecutionSettings(seed=1), [PromptExecutionSettings(seed=1)], {"seed": 1}],
)
async def test_settings_among_the_arguments_are_refused_unless_they_are_read(provider, settings):
    kernel, arguments = provider.kernel(), KernelArguments(settings=settings)
    with pytest.raises(ArgumentError, match="Pass `settings=` beside"):
        await kernel.invoke_prompt("Hi", arguments)
    with pytest.raises(ArgumentError, match="Pass `settings=` beside"):
        await kernel.run(arguments, KernelFunction.from_prompt("Hi"))
    assert (await kernel.invoke(lambda settings: settings, arguments)).value is settings
    await kernel.invoke_prompt("Hi", {"settings": {"theme": "dark"}})
    assert len(provider.requests) == 1


@pytest.mark.parametrize("keyword", ["template_format", "format"])
async def test_a_language_given_as_a_variable_is_refused_unless_it_is_read(provider, keyword):
    kernel, keywords = provider.kernel(), {keyword: "jinja2"}
    with pytest.raises(ConfigurationError, match=r"PromptTemplate\(text, format='jinja2'\)"):
        await kernel.invoke_prompt("{% if 1 %}Hi{% endif %}", **keywords)
    await kernel.invoke_prompt(f"Explain {{{{${keyword}}}}}", **keywords)
    assert provider.said == [("user", "Explain jinja2")]


async def test_common_slips_are_told_their_mend(provider):
    async def load():
        return []

    kernel = provider.kernel()
    with pytest.raises(ConfigurationError, match=r"await load\("):
        kernel.add_plugin(load())
    with pytest.raises(ConfigurationError, match="is `format=`"):
        KernelFunction.from_prompt("{{a}}", template_format="handlebars")
    with pytest.raises(ArgumentError, match=r"'ticket' of .*It was given 'tiket'"):
        await kernel.invoke_prompt("{{$ticket}}", tiket="a")
    with pytest.raises(ConfigurationError, match="Decisions go by call id"):
        await kernel.chat(asking(), decisions=True)


@pytest.mark.parametrize("read", ["$ticket", "tiket"])
async def test_a_misspelt_variable_that_renders_as_nothing_is_reported(provider, read):
    config = PromptTemplateConfig(
        f"Sort {{{{{read}}}}}",
        template_format="handlebars",
        input_variables=[InputVariable("ticket")],
    )
    with pytest.warns(KernelWarning, match="which is empty. Is it 'ticket'"):
        await provider.kernel().invoke(KernelFunction.from_prompt(config), ticket="a")
