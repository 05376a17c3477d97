"""A run's events, its usage for each request, and the hook before each round."""

import pytest

from kernlet import FunctionCall, Kernel, KernelError, KernelFunction, Message, Usage
from kernlet.testing import ScriptedChat
from tests.support.chats import AUTO, asking
from tests.support.shop import Shop, approving, note, refund


def nesting():
    job = KernelFunction.from_prompt("{{Shop.note}}", name="job")
    chat = ScriptedChat(FunctionCall("functions.job"), "inner", refund())
    return Kernel(chat, plugins=[Shop(), job])


async def test_events_nest_by_path_and_each_ends_or_pauses():
    stream = nesting().chat_stream(asking(), AUTO)
    events = [event async for event in stream.events()]
    begun = [event for event in events if event.kind in ("run", "request", "call", "step")]
    assert [(event.kind, event.name) for event in begun] == [
        ("run", ""),
        ("request", "scripted"),
        ("call", "functions.job"),
        ("step", "Shop.note"),
        ("request", "scripted"),
        ("request", "scripted"),
        ("call", "Shop.refund"),
    ]
    job = begun[2].path
    inside = [event.path.startswith(f"{job}/") for event in begun]
    assert inside == [False, False, False, True, True, False, False]
    ends = {event.path: event for event in events if event.kind == "end"}
    assert ends.keys() == {event.path for event in begun[:-1]}
    (pause,) = [event for event in events if event.kind == "pause"]
    assert (pause.path, [pause.input]) == (begun[-1].path, stream.result.calls)
    assert ends[begun[0].path].usage == stream.result.usage
    assert ends[job].usage == stream.result.requests[1].usage


def test_events_can_be_read_by_synchronous_code_and_end_with_the_error():
    kinds = []
    with pytest.raises(KernelError, match="no reply"):
        for event in Kernel(ScriptedChat()).chat_stream(asking()).events():
            kinds.append((event.kind, event.error is not None))
    assert kinds == [("run", False), ("request", False), ("end", True), ("end", True)]


async def test_each_request_has_its_model_and_usage():
    result = await nesting().chat(asking(), AUTO)
    assert [request.model for request in result.requests] == ["scripted"] * 3
    assert sum((request.usage for request in result.requests), Usage()) == result.usage


async def test_a_hook_chooses_each_rounds_service_instructions_and_functions(chat):
    first, second, shop = ScriptedChat(note()), ScriptedChat(note(), refund(), "done"), Shop()
    told = []

    def choose(round):
        told.append([result.text for result in round.results])
        if len(round.history) > 1:
            round.service, round.functions = second, ["Shop.refund"]
            round.instructions = [Message.of("system", "Only refunds.")]

    kernel, history = Kernel(first, plugins=[shop]), asking()
    paused = await chat(kernel, history, AUTO, before_round=choose)
    await chat(kernel, history, AUTO, before_round=choose, decisions=approving(paused.calls))
    assert [ran[0] for ran in shop.ran] == ["note", "refund"]
    assert told[:2] == [[], ["noted 1"]]
    assert [tool.name for tool in second.requests[0].tools] == ["Shop.refund"]
    assert second.requests[-1].messages[0].text == "Only refunds."
    assert all(message.role != "system" for message in history)


async def test_a_hook_can_end_the_run():
    async def enough(round):
        round.stop = bool(round.results)

    kernel = Kernel(ScriptedChat(note()), plugins=[Shop()])
    result = await kernel.chat(asking(), AUTO, before_round=enough)
    assert (result.finish_reason, result.history[-1].text) == ("stopped", "noted 1")
