"""`OpenAIChat` against llama.cpp's own HTTP server, with a real model."""

from typing import Literal

import pytest

from kernlet import (
    AuthenticationError,
    CallResult,
    ContextLengthError,
    FunctionCall,
    FunctionCallBehavior,
    Kernel,
    PromptExecutionSettings,
    run_sync,
)
from kernlet.connectors import OpenAIChat, OpenAIText
from kernlet.connectors.local.process import Worker
from kernlet.connectors.local.protocol import Order
from kernlet.connectors.local.sources import locate
from tests.support.chats import SMOL, asking

pytestmark = pytest.mark.model

# The model's own template drops tools.
TEMPLATE = """\
{%- for tool in tools or [] %}
{{- '<|im_start|>system\\nYou can call ' + (tool | tojson) + '<|im_end|>\\n' }}
{%- endfor %}
{%- for message in messages %}
{{- '<|im_start|>' + message.role + '\\n' + (message.content or '') }}
{%- for call in message.tool_calls or [] %}
{{- '<call>{"name": "' + call.function.name + '", "arguments": ' }}
{{- (call.function.arguments | tojson) + '}</call>' }}
{%- endfor %}
{{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""


@pytest.fixture(scope="module")
def server():
    worker = Worker(Order(locate(SMOL), context_length=1024, chat_template=TEMPLATE))
    ready = run_sync(worker.ready())
    yield {"base_url": f"{ready.address}/v1", "api_key": ready.key}
    worker.stop()


def kernel_on(server, **options):
    return Kernel(OpenAIChat("smol", preset="llamacpp", **server | options))


async def test_the_tool_loop(server, chat):
    asked = []

    def weather(city: Literal["Rome", "Lima", "Oslo"]):
        """The weather in a city."""
        asked.append(city)
        return "snow"

    # The weights were never trained to call, so the history shows them how.
    history = asking("Weather in Rome?")
    for city, sky, then in [("Rome", "sun", "Lima"), ("Lima", "fog", "Oslo")]:
        call = FunctionCall("p.weather", {"city": city})
        history.add_assistant_message(call)
        history.add(CallResult(call, sky).to_message())
        history.add_assistant_message(f"There is {sky} in {city}.")
        history.add_user_message(f"Weather in {then}?")
    kernel = kernel_on(server)
    kernel.add_plugin([weather], "p")
    settings = PromptExecutionSettings(
        function_call_behavior=FunctionCallBehavior.require("p.weather"),
        parallel_calls=False,
        temperature=0,
        top_p=0,
        max_tokens=60,
    )
    result = await chat(kernel, history, settings)
    assert (asked, "snow" in result.text) == (["Oslo"], True)
    assert result.usage.input_tokens > result.usage.cached_tokens > 0


async def test_a_schema_is_enforced(server, chat):
    settings = {"temperature": 0, "max_tokens": 200}
    result = await chat(
        kernel_on(server), asking("Is snow cold?"), settings, output=Literal["yes", "no"]
    )
    assert result.value in ("yes", "no")


async def test_the_servers_errors_are_understood(server, chat):
    with pytest.raises(ContextLengthError):
        await chat(kernel_on(server), asking("word " * 3000))
    with pytest.raises(AuthenticationError):
        await chat(kernel_on(server, api_key="wrong"), asking())


async def test_text_is_continued(server):
    settings = PromptExecutionSettings(temperature=0, max_tokens=4)
    reply = await OpenAIText("smol", **server).generate("one, two, three,", settings)
    assert ("four" in reply.message.text, reply.finish_reason) == (True, "length")
