"""A run that is resumed from a saved history is the same run."""

import itertools
import sqlite3
from dataclasses import dataclass

import pytest
from msgspec.structs import replace

from kernlet import (
    ApprovalRequired,
    BudgetExceeded,
    ChatHistory,
    ContextMismatch,
    Decision,
    FunctionCall,
    FunctionCallBehavior,
    HistoryError,
    Kernel,
    KernelFunction,
)
from kernlet.filters import Invocation, ModelCall, Next
from kernlet.testing import ScriptedChat
from tests.support.chats import AUTO, asking, outputs
from tests.support.shop import Shop, approving, note, refund


@pytest.fixture
def shop():
    return Shop()


def saved(history):
    return ChatHistory.from_json(history.to_json())


async def paused(kernel, settings=AUTO, **options):
    result = await kernel.chat(asking(), settings, **options)
    assert result.finish_reason == "approval"
    return saved(result.history), approving(result.calls)


@pytest.mark.parametrize(
    ("first", "then"), [("ann-secret", None), ("ann-secret", "bob"), (None, "bob")]
)
async def test_another_context_is_refused_and_nothing_is_lost(chat, shop, first, then):
    kernel = Kernel(ScriptedChat(refund(), "done"), plugins=[shop])
    history, decisions = await paused(kernel, context=first)
    before = history.to_json()
    assert "secret" not in before
    with pytest.raises(ContextMismatch):
        await chat(kernel, history, AUTO, decisions=decisions, context=then)
    assert (history.to_json(), shop.ran) == (before, [])
    await chat(kernel, history, AUTO, decisions=decisions, context=first)
    assert shop.ran == [("refund", 5, first)]


async def test_identify_says_which_part_of_a_context_counts(shop):
    @dataclass
    class Request:
        user: str
        number: int
        database: sqlite3.Connection | None = None

    kernel = Kernel(ScriptedChat(refund(), "done"), plugins=[shop], identify=lambda r: r.user)
    history, decisions = await paused(kernel, context=Request("ann", 1))
    with pytest.raises(ContextMismatch):
        await kernel.chat(history, AUTO, decisions=decisions, context=Request("bob", 1))
    await kernel.chat(history, AUTO, decisions=decisions, context=Request("ann", 2))
    assert shop.ran == [("refund", 5, Request("ann", 2))]


@pytest.mark.parametrize("settings", [AUTO, None])
async def test_the_offer_cannot_grow(shop, settings):
    kernel = Kernel(ScriptedChat(refund(), note(), "done"), plugins=[shop])
    narrow = {"function_call_behavior": FunctionCallBehavior.auto(exclude="Shop.note")}
    history, decisions = await paused(kernel, narrow)
    await kernel.chat(history, settings, decisions=decisions)
    assert shop.ran == [("refund", 5, None)]


async def test_the_budget_and_usage_go_on(shop):
    kernel = Kernel(ScriptedChat(*(refund(n) for n in range(9))), plugins=[shop])
    history, decisions = await paused(kernel, AUTO | {"budget": {"calls": 3}})
    for requests in (2, 3):
        result = await kernel.chat(history, AUTO, decisions=decisions)
        assert len(result.requests) == requests
        history, decisions = saved(history), approving(result.calls)
    with pytest.raises(BudgetExceeded):
        await kernel.chat(history, AUTO, decisions=decisions)
    assert len(shop.ran) == 3


async def test_a_function_gets_the_values_that_were_shown(shop):
    rates = itertools.count(30)

    async def exchange(step: Invocation, next: Next):
        step.arguments["amount"] *= rates.__next__()
        await next(step)

    kernel = Kernel(ScriptedChat(refund(5), "done"), plugins=[shop], filters=[exchange])
    history, decisions = await paused(kernel)
    assert history.pending_calls[0].arguments == {"amount": 150}
    await kernel.chat(history, AUTO, decisions=decisions)
    assert shop.ran == [("refund", 150, None)]


async def test_ids_and_keys_do_not_depend_on_the_providers_numbers(shop):
    replies = [note(id="0"), refund(id="1")] * 2
    kernel = Kernel(ScriptedChat(*replies), plugins=[shop])
    (_, anns), (bobs, _) = await paused(kernel), await paused(kernel)
    assert len(set(shop.keys)) == 2
    for wrong in (anns, {"1": True}):
        with pytest.raises(HistoryError, match="No call waits"):
            await kernel.chat(bobs, AUTO, decisions=wrong)


async def test_a_history_keeps_who_decided_and_when(shop):
    kernel = Kernel(ScriptedChat(refund(), "done"), plugins=[shop])
    history, (id,) = await paused(kernel)
    await kernel.chat(history, AUTO, decisions={id: Decision.refuse("Too late.", by="ann")})
    (decided,) = saved(history).decisions
    assert (decided.call.arguments, decided.decision.by) == ({"amount": 5}, "ann")
    assert decided.decision.at.tzinfo is not None


async def test_on_approval_asks_or_refuses_in_place_of_a_pause(shop):
    def kernel(**options):
        return Kernel(ScriptedChat(refund(), "done"), plugins=[shop], **options)

    refused = await kernel(approver=pytest.fail).chat(asking(), AUTO | {"on_approval": "refuse"})
    assert "refused" in outputs(refused.history)[0]
    with pytest.raises(ApprovalRequired):
        await kernel().chat(asking(), AUTO | {"on_approval": "ask"})
    assert not shop.ran
    asked = await kernel(approver=lambda *_: True).chat(asking(), AUTO | {"on_approval": "ask"})
    assert (asked.text, len(shop.ran)) == ("done", 1)


async def test_a_round_of_too_many_calls_runs_none(shop):
    many = [FunctionCall("Shop.note", id=str(n)) for n in range(10_001)]
    with pytest.raises(BudgetExceeded, match="10,000"):
        await Kernel(ScriptedChat(many), plugins=[shop]).chat(asking(), AUTO)
    assert not shop.ran


async def test_a_contexts_private_attributes_count(shop):
    class Session:
        def __init__(self, user):
            self.tenant, self._user = "acme", user

    kernel = Kernel(ScriptedChat(refund(), "done"), plugins=[shop])
    history, decisions = await paused(kernel, context=Session("ann"))
    with pytest.raises(ContextMismatch):
        await kernel.chat(history, AUTO, decisions=decisions, context=Session("bob"))
    assert (await kernel.chat(history, AUTO, decisions=decisions, context=Session("ann"))).text


@pytest.mark.parametrize("then", [{"name": "functions.wire"}, {"arguments": {"amount": 500}}])
async def test_a_filters_second_try_is_not_covered_by_the_first_approval(shop, then):
    async def again(step: ModelCall, next: Next):
        await next(step)
        step.call = replace(step.call, **then)
        await next(step)

    wire = KernelFunction.from_method(shop.refund, name="wire")
    kernel = Kernel(ScriptedChat(refund(5)), plugins=[shop, wire], filters=[again])
    history, decisions = await paused(kernel)
    with pytest.raises(ApprovalRequired):
        await kernel.chat(history, AUTO, decisions=decisions)
    assert shop.ran == [("refund", 5, None)]


async def test_a_paused_round_keeps_the_functions_that_its_hook_chose(shop):
    numbers = []

    def choose(round):
        numbers.append(round.number)
        round.functions = ["Shop.refund" if round.number == 1 else "Shop.note"]

    kernel = Kernel(ScriptedChat(note(), refund(), "done"), plugins=[shop])
    narrow = {"function_call_behavior": FunctionCallBehavior.auto("Shop.note")}
    history, decisions = await paused(kernel, narrow, before_round=choose)
    await kernel.chat(history, narrow, decisions=decisions, before_round=choose)
    assert (numbers, len(shop.ran)) == ([0, 1, 2], 2)
