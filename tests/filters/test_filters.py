import re

import pytest
from msgspec.structs import replace

from kernlet import (
    CallResult,
    ConfigurationError,
    FunctionResult,
    InvocationCancelled,
    Kernel,
    KernelFunction,
    Message,
    Usage,
)
from kernlet.filters import Invocation, ModelCall, ModelRequest, Rendering, redact
from tests.support.chats import AUTO, asking, outputs
from tests.support.provider import call, delta, sse


def double(x: int):
    return 2 * x


async def test_each_step_is_wrapped_in_order_and_next_spans_the_stream(provider):
    events = []

    async def outer(context: Invocation | Rendering | ModelRequest | ModelCall, next):
        events.append(type(context).__name__)
        await next(context)
        events.append("/")

    async def inner(context, next):
        events.append("inner")
        await next(context)

    kernel = provider.script(call("p-double", x=1), "a b").kernel(double, filters=[outer])
    kernel.add_filter(inner, on=ModelCall)
    async for chunk in kernel.invoke_prompt_stream("go", settings=AUTO):
        events += chunk.text.split()
    assert " ".join(events) == (
        "Invocation Rendering / ModelRequest / ModelCall inner Invocation / / ModelRequest a b / /"
    )


async def test_filters_change_arguments_prompts_requests_and_results(provider):
    kernel = provider.kernel(double)

    @kernel.add_filter
    async def function(context: Invocation, next):
        context.arguments["x"] = context.context
        await next(context)
        context.result = FunctionResult(f"<{context.result}>")

    @kernel.add_filter
    async def rendering(context: Rendering, next):
        await next(context)
        context.messages.insert(0, Message.of("system", "Be terse."))

    @kernel.add_filter
    async def request(context: ModelRequest, next):
        context.request = replace(
            context.request, settings=replace(context.request.settings, seed=3)
        )
        await next(context)

    result = await kernel.invoke_prompt("{{$x}} {{p.double '1'}}", context=5)
    assert (result.text, result.usage) == ("<ok>", Usage(10, 5))
    assert provider.said == [("system", "Be terse."), ("user", "5 <10>")]
    assert provider.last["seed"] == 3


@pytest.mark.parametrize(("kind", "field"), [(Invocation, "result"), (ModelRequest, "reply")])
async def test_a_cache_answers_without_next_and_still_streams(provider, kind, field):
    cache = []

    async def cached(context, next):
        if not cache:
            await next(context)
            cache.append(getattr(context, field))
        setattr(context, field, cache[0])

    kernel = provider.script("a b").kernel()
    kernel.add_filter(cached, on=kind)
    await kernel.invoke_prompt("go")
    stream = kernel.invoke_prompt_stream("go")
    assert [chunk.text async for chunk in stream] == ["a b"]
    assert (stream.result.text, stream.result.usage, len(provider.requests)) == ("a b", Usage(), 1)


async def test_a_rendering_filter_can_answer(provider):
    async def known(context: Rendering, next):
        await next(context)
        context.result = FunctionResult(context.messages[0].text.upper())

    assert (await provider.kernel(filters=[known]).invoke_prompt("hi")).text == "HI"
    assert provider.requests == []


async def test_a_cached_call_result_answers_the_new_call(provider, chat):
    cache = []

    async def cached(context: ModelCall, next):
        if not cache:
            await next(context)
            cache.append(context.result)
        context.result = cache[0]

    provider.script(call("p-double", x=1), call("p-double", x=9))
    result = await chat(provider.kernel(double, filters=[cached]), asking(), AUTO)
    assert outputs(result.history) == ["2", "2"]


async def test_a_filter_cancels_a_pipeline_or_a_chat(provider, chat):
    ran = []

    async def veto(context: Invocation, next):
        if 4 in context.arguments.values():
            raise InvocationCancelled("Too big.")
        await next(context)

    kernel, history = (
        provider.script(call("p-double", x=4)).kernel(double, filters=[veto]),
        asking(),
    )
    with pytest.raises(InvocationCancelled):
        await kernel.run(2, double, double, lambda x: ran.append(x))
    with pytest.raises(InvocationCancelled) as caught:
        await chat(kernel, history, AUTO)
    assert (ran, caught.value.history, history.pending_calls) == ([], history, [])
    assert "did not run" in outputs(history)[0]


@pytest.mark.parametrize("runs", [True, False])
async def test_a_filter_ends_the_loop(provider, chat, runs):
    async def last(context: ModelCall, next):
        context.stop = True
        if runs:
            await next(context)
        else:
            context.result = CallResult(context.call, "handed over")

    result = await chat(
        provider.script(call("p-double", x=4)).kernel(double, filters=[last]), asking(), AUTO
    )
    assert (result.value, result.finish_reason) == (8 if runs else "handed over", "filter")
    assert (len(provider.requests), result.history.pending_calls) == (1, [])


async def test_a_filter_can_retry_a_function():
    attempts = iter([ZeroDivisionError(), None])

    def flaky():
        if error := next(attempts):
            raise error
        return "fine"

    async def retry(context: Invocation, next):
        try:
            await next(context)
        except ZeroDivisionError:
            await next(context)

    assert (await Kernel(filters=[retry]).invoke(flaky)).value == "fine"


async def test_faulty_filters_are_named():
    async def unannotated(context, next): ...

    async def forgetful(context: Invocation, next): ...

    with pytest.raises(ConfigurationError, match="Say what the filter unannotated is for"):
        Kernel(filters=[unannotated])
    with pytest.raises(ConfigurationError, match="neither awaited next"):
        await Kernel(filters=[forgetful]).invoke(KernelFunction.from_method(double), x=1)


def hide(text):
    return re.sub(r"\d{4}", "####", text)


@pytest.mark.parametrize(
    ("separator", "texts"),
    [
        (None, ["PIN #### or\n####"]),
        ("\n", ["PIN #### or\n", "####"]),
        (" ", ["PIN ", "#### ", "or\n####"]),
    ],
)
async def test_redaction_holds_a_stream_back(provider, separator, texts):
    pieces = [delta({"reasoning": "is 12"}), delta({"reasoning": "34"})]
    pieces += [delta({"content": piece}) for piece in ("PIN 1", "2", "34 or\n56", "78")]
    provider.script(sse(*pieces, "[DONE]"), "PIN 1234 or\n5678")
    kernel, history = provider.kernel(filters=[redact(hide, separator=separator)]), asking()
    chunks = [chunk async for chunk in kernel.chat_stream(history)]
    assert [chunk.text for chunk in chunks if chunk.text] == texts
    assert "".join(chunk.reasoning for chunk in chunks) == history[1].reasoning == "is ####"
    assert (await kernel.chat(asking())).text == history[1].text == "".join(texts)
