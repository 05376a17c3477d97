"""Histories that earlier releases saved keep opening whole, and their paused runs go on.

Never edit the samples: add a newer one beside them.
"""

import json
from pathlib import Path

import pytest

from kernlet import (
    BudgetExceeded,
    ChatHistory,
    ContextMismatch,
    Decision,
    FunctionCall,
    HistoryError,
    Image,
    Kernel,
    Message,
    kernel_function,
)
from kernlet.contents import Native, Reasoning
from kernlet.testing import ScriptedChat
from tests.support.chats import AUTO, outputs
from tests.support.shop import Shop, approving, note, refund


def sample(version):
    return (Path(__file__).parent / f"history_version_{version}.json").read_text("utf-8")


@kernel_function(workflow=True)
async def settle(kernel: Kernel, amount: int) -> str:
    noted = await kernel.invoke("Shop.note", text="inner")
    refunded = await kernel.invoke("Shop.refund", amount=amount)
    return f"{noted.text}, {refunded.text}"


@kernel_function(workflow=True)
async def close_case(kernel: Kernel) -> str:
    summary = await kernel.invoke_prompt("Sum up the case.")
    settled = await kernel.invoke("functions.settle", amount=5)
    return f"{summary.text} {settled.text}"


def test_version_1_opens_whole():
    history = ChatHistory.from_json(sample(1))
    pictures = Image.from_bytes(b"GIF89a"), Image("https://example.com/a.png")
    assert history[:5] == [
        Message.of("system", "Be terse."),
        Message.of("developer", "Use euros."),
        Message.of("user", "Refund these: 月饼", *pictures),
        Message.of("assistant", "All?"),
        Message.follow_up("Go on."),
    ]
    assert history[5].parts == (
        Reasoning("Two of them."),
        Native("x", {"signature": "s"}),
        "One moment.",
        refund(5, id="a"),
        note("two", id="b"),
        refund(6, id="c"),
        FunctionCall("Shop.note", {}, "d", "bad JSON", "{"),
        FunctionCall("Shop.close", {}, "e", offered=False),
    )
    assert [message.output.failed for message in history[6:]] == [False, True, True]
    assert history.pending_calls == [refund(5, id="a"), refund(6, id="c")]
    assert json.loads(history.to_json())["messages"] == json.loads(sample(1))["messages"]


async def test_a_pause_of_version_1_resumes():
    shop, model = Shop(), ScriptedChat("Done.")
    history = ChatHistory.from_json(sample(1))
    decisions = {"a": Decision(True, arguments={"amount": 4}), "c": Decision.refuse("Too much.")}
    result = await Kernel(model, plugins=[shop]).chat(
        history, AUTO, decisions=decisions, context="ann"
    )
    assert (result.text, shop.ran) == ("Done.", [("refund", 4, "ann")])
    edited, noted, refused, _, _ = outputs(model.requests[0].messages)
    assert edited.endswith("refunded 4") and refused.endswith("Too much.")
    assert noted == "noted two"


async def test_a_pause_of_version_1_runs_nothing_until_each_call_is_decided():
    shop = Shop()
    kernel, history = (
        Kernel(ScriptedChat("Done."), plugins=[shop]),
        ChatHistory.from_json(sample(1)),
    )
    with pytest.raises(HistoryError, match=r"need a result or a decision: Shop.refund \(c\)"):
        await kernel.chat(history, AUTO, decisions={"a": True})
    assert shop.ran == []
    history = ChatHistory.from_json(history.to_json())
    assert (await kernel.chat(history, AUTO, decisions={"a": False, "c": True})).text == "Done."
    assert shop.ran == [("refund", 6, None)]


async def resume_version_2(shop, *replies, context="ann"):
    kernel = Kernel(ScriptedChat(*replies), plugins=[shop, settle, close_case])
    history = ChatHistory.from_json(sample(2))
    (call,) = history.pending_calls
    assert (call.name, call.arguments) == ("Shop.refund", {"amount": 5})
    return await kernel.chat(history, AUTO, decisions=approving([call]), context=context)


async def test_a_pause_of_version_2_resumes_inside_a_nested_workflow():
    result = await resume_version_2(shop := Shop(), "Done.")
    assert (result.text, shop.ran) == ("Done.", [("refund", 5, "ann")])
    assert outputs(result.history) == ["It broke. noted 1, refunded 5"]


async def test_a_pause_of_version_2_keeps_its_caller_and_its_budget():
    with pytest.raises(ContextMismatch):
        await resume_version_2(Shop(), context="bob")
    with pytest.raises(BudgetExceeded, match="4 calls"):  # of which it had made some
        await resume_version_2(Shop(), [note() for _ in range(4)])
