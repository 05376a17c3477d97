import itertools

import pytest

from kernlet import CallResult, ChatHistory, FunctionCall, HistoryError, Image, Message
from kernlet.contents import Native, Reasoning
from tests.support.provider import calls

CALLS = tuple(FunctionCall("p.f", {"n": n}, f"c{n}") for n in range(3))

VERSION_1 = """{"version":1,"messages":[
{"role":"system","parts":["Be terse."]},
{"role":"user","parts":["雨?",{"type":"image","url":"https://example.com/a.png"}]},
{"role":"assistant","parts":[{"type":"reasoning","text":"hm"},
  {"type":"native","origin":"x","data":{"signature":"s"}},
  {"type":"call","name":"p.f","arguments":{"n":18446744073709551619},"id":"a"},
  {"type":"call","name":"q","id":"b","error":"bad","raw_arguments":"{","offered":false}]},
{"role":"tool","parts":[{"type":"output","call_id":"b","name":"q","text":"no","failed":true}]}]}"""


def answer(call):
    return CallResult(call, call.id).to_message()


@pytest.mark.parametrize("order", list(itertools.permutations(CALLS)))
def test_results_stand_in_call_order_however_they_are_added(order):
    history = ChatHistory(messages=[Message("assistant", CALLS)])
    history.add_user_message("meanwhile")
    for count, call in enumerate(order):
        assert len(history.pending_calls) == 3 - count
        history.add(answer(call))
    assert [message.text for message in history[1:]] == ["c0", "c1", "c2", "meanwhile"]


def test_a_result_needs_a_waiting_call():
    history = ChatHistory(messages=[Message("assistant", CALLS), answer(CALLS[0])])
    with pytest.raises(HistoryError, match="No call is waiting"):
        history.add(answer(CALLS[0]))
    with pytest.raises(HistoryError, match="add only their results"):
        history.add(Message("assistant", CALLS))


def test_a_copy_is_independent():
    history = ChatHistory(messages=[Message("assistant", CALLS)])
    twin = history.copy()
    twin.add(answer(CALLS[0]))
    assert (len(history), len(history.pending_calls), len(twin.pending_calls)) == (1, 3, 2)


def test_format_version_1_keeps_opening_whole():
    history = ChatHistory.from_json(VERSION_1)
    assert history[1] == Message.of("user", "雨?", Image("https://example.com/a.png"))
    assert history[2].parts == (
        Reasoning("hm"),
        Native("x", {"signature": "s"}),
        FunctionCall("p.f", {"n": 2**64 + 3}, "a"),
        FunctionCall("q", {}, "b", "bad", "{", offered=False),
    )
    assert history[3].output.failed
    assert [call.id for call in history.pending_calls] == ["a"]
    assert ChatHistory.from_json(history.to_json()) == history
    assert ChatHistory.from_json(VERSION_1.encode("utf-8-sig")) == history


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ('{"version": 3, "messages": [{"new": 1}]}', "version 3.*Upgrade"),
        ('{"messages": []}', "missing required field `version`"),
        ('{"version": 1, "messages": [{"role": "user", "content": "lost"}]}', "content"),
        (VERSION_1[:-9], "not a saved history"),
    ],
)
def test_what_cannot_be_loaded_whole_is_refused(text, problem):
    with pytest.raises(HistoryError, match=problem):
        ChatHistory.from_json(text)


async def test_a_stream_is_added_as_it_passes(provider):
    history, kernel = ChatHistory(), provider.script(calls(("x", {}), text="Hm."), "a b").kernel()
    passed = [c.text async for c in history.add_stream(kernel.invoke_prompt_stream("go")) if c.text]
    assert passed == ["Hm.", "a", " b"]
    assert list(history.add_stream(["c", "d"])) == ["c", "d"]
    for _ in history.add_stream(["cut", "short"]):
        break
    assert list(history) == [Message.of("assistant", "a b"), Message.of("assistant", "cd")]
