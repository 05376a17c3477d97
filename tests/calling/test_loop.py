import asyncio
import logging
import re

import pytest

from kernlet import (
    Budget,
    FunctionCallBehavior,
    FunctionCallBuilder,
    FunctionError,
    HistoryError,
    Kernel,
    KernelArguments,
    KernelFunction,
    KernelWarning,
    Usage,
)
from tests.support.chats import AUTO, MANUAL, asking, outputs
from tests.support.provider import Turn, call, calls


def weather(city: str, days: int = 1) -> str:
    """The forecast."""
    return f"{city}:{days}"


def forbidden():
    raise AssertionError("this must not run")


def offered(request):
    return [tool["function"]["name"] for tool in request.get("tools", ())]


def behaving(behavior, **settings):
    return {"function_call_behavior": behavior, **settings}


async def test_calls_run_and_all_is_recorded(provider, chat):
    provider.script(
        calls(
            ("p-weather", {"city": "Oslo"}),
            ("p-weather", {"City": "Lima", "days": "2"}),
            text="On it.",
        ),
        "Done now.",
    )
    history = asking()
    result = await chat(provider.kernel(weather), history, AUTO)
    assert (result.text, result.finish_reason, result.usage) == ("Done now.", "stop", Usage(20, 10))
    assert [m.text for m in history] == ["question", "On it.", "Oslo:1", "Lima:2", "Done now."]
    assert [c.name for c in history[1].calls] == ["p.weather", "p.weather"]
    assert [r.value for r in result.call_results] == ["Oslo:1", "Lima:2"]


async def test_streamed_and_whole_runs_are_equal(provider):
    runs = []
    for streamed in (False, True):
        provider.received.clear()
        provider.script(calls(("p-weather", {"city": "雨"}), ("p-x", "{"), text="Hm."), "A b c.")
        kernel, history, events = provider.kernel(weather), asking(), []

        async def watch(context: "Invocation | ModelRequest | ModelCall", next, events=events):  # noqa: F821
            events.append(type(context).__name__)
            await next(context)

        kernel.add_filter(watch)
        if streamed:
            stream = kernel.chat_stream(history, AUTO)
            chunks = [chunk async for chunk in stream]
        result = stream.result if streamed else await kernel.chat(history, AUTO)
        said = [r.text for r in result.call_results]
        runs.append((result.text, result.usage, result.metadata, said, history, events))
    assert runs[0] == runs[1]
    assert [(c.round, c.text) for c in chunks if c.text] == [
        (0, "Hm."),
        (1, "A"),
        (1, " b"),
        (1, " c."),
    ]
    assert [c.call for c in chunks if c.call] == history[1].calls
    assert sorted(c.result.text for c in chunks if c.result) == sorted(said)


async def test_parallel_calls_overlap_and_keep_their_order(provider, chat):
    second_done = asyncio.Event()

    async def first():
        await asyncio.wait_for(second_done.wait(), 5)
        return 1

    async def second():
        second_done.set()
        return 2

    history = asking()
    kernel = provider.script(calls(("p-first", {}), ("p-second", {}))).kernel(first, second)
    await chat(kernel, history, AUTO)
    assert outputs(history) == ["1", "2"]


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        (None, []),
        (behaving(FunctionCallBehavior.auto([])), []),
        (behaving(FunctionCallBehavior.auto(["p.weather"])), ["p-weather"]),
        (behaving(FunctionCallBehavior.auto([weather])), ["p-weather"]),
        (behaving("none"), ["p-weather", "p-forbidden"]),
    ],
)
async def test_only_what_was_offered_runs(provider, chat, settings, names):
    provider.script(calls(("p-forbidden", {}), ("p.forbidden", {})))
    history = asking()
    await chat(provider.kernel(weather, forbidden), history, settings)
    assert offered(provider.requests[0]) == names
    assert [text[:27] for text in outputs(history)] == ["Error: There is no function"] * 2


async def test_a_plugin_added_later_is_offered(provider):
    kernel = provider.kernel(weather)
    await kernel.chat(asking(), AUTO)
    kernel.add_plugin([forbidden], "q")
    await kernel.chat(asking(), AUTO)
    assert offered(provider.last) == ["p-weather", "q-forbidden"]
    await kernel.chat(asking(), behaving(FunctionCallBehavior.auto(["q"])))
    assert offered(provider.last) == ["q-forbidden"]


async def test_a_required_function_is_named_on_the_first_round_only(provider, chat):
    kernel = provider.script(call("p-weather", city="Oslo")).kernel(weather, forbidden)
    settings = behaving(FunctionCallBehavior.require("p.weather"))
    await chat(kernel, asking(), settings)
    choices = [request.get("tool_choice") for request in provider.requests]
    assert choices == [{"type": "function", "function": {"name": "p-weather"}}, None]
    with pytest.warns(KernelWarning, match="did not make the call"):
        await chat(kernel, asking(), settings)


async def test_manual_calls_are_left_to_the_caller(provider, chat):
    provider.script(calls(("p-weather", {"city": "Oslo"}), ("p.forbidden", {})), "Done.")
    kernel, history = provider.kernel(weather, forbidden), asking()
    settings = behaving(FunctionCallBehavior.manual(["p.weather"]))
    result = await chat(kernel, history, settings)
    assert (result.finish_reason, result.calls) == ("calls", history.pending_calls)
    with pytest.raises(HistoryError, match=r"p\.weather \(call_1_0\), p\.forbidden"):
        await chat(kernel, history, settings)
    assert len(provider.requests) == 1
    for pending in result.calls:
        history.add((await pending.invoke(kernel)).to_message())
    assert (await chat(kernel, history, settings)).text == "Done."
    assert outputs(history)[0] == "Oslo:1"
    assert outputs(history)[1].startswith("Error: There is no function")


async def test_the_manual_streamed_flow(provider):
    kernel, history = provider.script(call("p-weather", city="Oslo")).kernel(weather), asking()
    builder = FunctionCallBuilder()
    async for chunk in kernel.chat_stream(history, MANUAL):
        builder.append(chunk)
    (made,) = builder.build()
    assert (made.name, made.arguments) == ("p.weather", {"city": "Oslo"})
    history.add((await made.invoke(kernel)).to_message())
    await kernel.chat(history, MANUAL)
    assert provider.said[-1] == ("tool", "Oslo:1")


@pytest.mark.parametrize(
    ("turn", "told"),
    [
        (call("p-weather"), "Missing value for parameter 'city'"),
        (call("p-weather", city="a", dys=2), "Unknown argument 'dys'.*'days'"),
        (call("p-weather", city="a", City="b"), "given twice"),
        (call("p-weather", city=["a", "b"]), "Wrong value for parameter 'city'"),
        (calls(("p-weather", '{"city": }')), "not valid JSON"),
        (calls(("p-weather", "[1]")), "one JSON object"),
        (calls(("p-weather", '{"city":' + "[" * 200 + "]" * 200 + "}")), "nested"),
        (Turn(calls=(("p-forbidden", ""),), finish="length"), "cut off"),
        (call("functions.p-weather", city="a"), "There is no function"),
        (call(""), "There is no function"),
    ],
)
async def test_a_bad_call_goes_back_to_the_model(provider, chat, turn, told):
    result = await chat(provider.script(turn).kernel(weather, forbidden), asking(), AUTO)
    assert result.text == "ok"
    assert re.search(told, provider.said[-1][1])


async def test_an_illegal_name_is_not_sent_back(provider, chat):
    kernel = provider.script(call("functions.p-weather", city="a")).kernel(weather)
    await chat(kernel, asking(), AUTO)
    (echoed,) = provider.last["messages"][-2]["tool_calls"]
    assert re.fullmatch(r"[\w-]{1,64}", echoed["function"]["name"], re.ASCII)


async def test_the_model_cannot_set_what_is_injected(provider, chat):
    def order(kernel: Kernel, variables: KernelArguments, service: str):
        return [service, type(kernel).__name__, variables]

    provider.script(
        calls(("p-order", {"service": "laundry"}), ("p-order", {"service": "a", "kernel": 1}))
    )
    result = await provider.kernel(order).invoke_prompt("go", settings=AUTO, room=7)
    good, bad = outputs(result.history)
    assert good == '["laundry","Kernel",{"room":7}]'
    assert "Unknown argument 'kernel'" in bad


async def test_an_exceptions_text_stays_with_the_caller(provider, chat, caplog):
    async def leaks(kernel: Kernel):
        await kernel.invoke(weather, city="a", days="hunter2")

    def speaks():
        raise FunctionError("Try a smaller number.")

    provider.script(calls(("p-leaks", {}), ("p-speaks", {})))
    with caplog.at_level(logging.ERROR, "kernlet"):
        result = await chat(provider.kernel(leaks, speaks), asking(), AUTO)
    assert outputs(result.history) == [
        "Error: the function failed.",
        "Error: Try a smaller number.",
    ]
    assert "hunter2" in str(result.call_results[0].error)
    assert "hunter2" in caplog.text


async def test_no_result_makes_a_history_unsendable(provider, chat):
    def odd_name():
        return "caf\udce9"

    def opaque():
        return object()

    provider.script(calls(("p-odd_name", {}), ("p-opaque", {})))
    result = await chat(provider.kernel(odd_name, opaque), asking(), AUTO)
    assert outputs(result.history) == [
        "caf\\udce9",
        "The function ran, but its result cannot be shown.",
    ]


async def test_at_the_round_limit_one_last_request_forbids_calls(provider, chat):
    provider.default = lambda body: (
        "Gave up." if "tool_choice" in body else call("p-weather", city="a")
    )
    result = await chat(provider.kernel(weather), asking(), AUTO)
    assert (result.text, result.finish_reason) == ("Gave up.", "round_limit")
    assert (len(provider.requests), provider.last["tool_choice"]) == (33, "none")


async def test_a_model_that_ignores_the_limit_still_ends(provider, chat):
    provider.default = call("p-weather", city="a")
    result = await chat(
        provider.kernel(weather), asking(), behaving("auto", budget=Budget(rounds=1))
    )
    assert result.finish_reason == "round_limit"
    assert (len(result.call_results), result.history.pending_calls) == (1, [])


@pytest.mark.parametrize(
    "names",
    [
        [("P" * 30, "f" * 40), ("P" * 30, "f" * 41)],
        [("hotel", "rooms.list"), ("hotel", "rooms_list"), ("hotel", "rooms-list")],
        [("工具", "天气"), ("工具", "时间"), ("1st", "a b")],
        [("a-b", "c"), ("a", "b-c")],
    ],
)
async def test_any_name_gets_a_legal_wire_name(provider, chat, names):
    kernel = provider.kernel()
    for plugin in dict(names):
        own = [n for p, n in names if p == plugin]
        functions = [KernelFunction.from_method(lambda n=n: n, name=n) for n in own]
        kernel.add_plugin(functions, plugin)
    provider.script(lambda body: calls(*((name, {}) for name in offered(body))))
    result = await chat(kernel, asking(), AUTO)
    assert all(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", n, re.ASCII) for n in offered(provider.last))
    assert [(r.call.name, r.text) for r in result.call_results] == [
        (f"{p}.{n}", n) for p, n in names
    ]


async def test_a_prompt_called_as_a_tool_counts_but_does_not_stream(provider):
    provider.script(call("p-inner", topic="rain"), "Inner words.", "Outer.")
    inner = KernelFunction.from_prompt("On {{$topic}}", name="inner")
    stream = provider.kernel(inner).chat_stream(asking(), AUTO)
    assert "".join([chunk.text async for chunk in stream]) == "Outer."
    assert provider.requests[1]["messages"] == [{"role": "user", "content": "On rain"}]
    assert stream.result.usage == Usage(30, 15)


async def test_the_callers_objects_are_not_changed(provider):
    def spoil(items):
        items.append("spoilt")

    arguments, settings = KernelArguments(a=1), behaving("auto", extra={"k": 1})
    provider.script(call("p-spoil", items=[1]))
    result = await provider.kernel(spoil).invoke_prompt(
        "{{$a}}{{$b}}", arguments, b=2, settings=settings
    )
    assert (arguments, settings) == ({"a": 1}, behaving("auto", extra={"k": 1}))
    assert result.history[1].calls[0].arguments == {"items": [1]}


async def test_two_runs_on_one_history_raise(provider):
    kernel, history = provider.kernel(), asking()
    first, second = await asyncio.gather(
        kernel.chat(history), kernel.chat(history), return_exceptions=True
    )
    assert first.text == "ok"
    assert isinstance(second, HistoryError)
    assert (await kernel.chat(history)).text == "ok"


def test_a_function_that_exits_is_a_failed_call(provider):
    def leave():
        raise SystemExit(2)

    kernel = provider.script(calls(("p-leave", {}), ("p-leave", {}))).kernel(leave)
    assert [chunk.text for chunk in kernel.chat_stream(asking(), AUTO) if chunk.text] == ["ok"]
    with pytest.raises(RuntimeError, match="exit"):
        list(kernel.invoke_stream(leave))
    assert [chunk.text for chunk in kernel.chat_stream(asking())] == ["ok"]


async def test_a_manual_call_runs_what_was_offered_with_the_runs_variables(provider):
    def room(variables: KernelArguments):
        return variables["room"]

    kernel, settings = provider.script(call("room")).kernel(), FunctionCallBehavior.manual([room])
    (made,) = (await kernel.invoke_prompt("go", room=7, settings=behaving(settings))).calls
    assert (await made.invoke(kernel)).value == 7


async def test_what_cannot_work_is_reported(provider):
    def needs(lock: asyncio.Lock): ...

    with pytest.warns(KernelWarning, match="cannot call p.needs: 'lock' has no JSON"):
        await provider.kernel(needs).chat(asking(), AUTO)
    with pytest.warns(KernelWarning, match="goes in `settings=`"):
        await provider.kernel().invoke_prompt("go", temperature=0)
