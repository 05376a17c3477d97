import copy

import pytest

from kernlet import (
    ApprovalRefused,
    ApprovalRequired,
    Budget,
    BudgetExceeded,
    ChatHistory,
    ConfigurationError,
    Decision,
    FunctionCallBehavior,
    FunctionContext,
    HistoryError,
    Kernel,
    KernelError,
    KernelFunction,
    PromptTemplate,
    kernel_function,
)
from kernlet.filters import Invocation, ModelCall
from tests.support.chats import AUTO, MANUAL, asking, outputs
from tests.support.provider import call, calls


class Shop:
    def __init__(self):
        self.refunds = []

    @kernel_function(approval=lambda amount: amount > 100)
    def refund(self, amount: int, c: FunctionContext, order: str = "A"):
        self.refunds.append((order, amount))
        return c.call_id


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def kernel(provider, shop):
    return provider.kernel(shop.refund)


def refunds(*amounts):
    return calls(*(("p-refund", {"amount": amount}) for amount in amounts))


async def test_a_run_pauses_and_resumes_from_a_saved_history(provider, chat, kernel, shop):
    provider.script(refunds("200", 5, 300, 400), "Done.")
    paused = await chat(kernel, asking(), AUTO)
    assert (paused.finish_reason, shop.refunds) == ("approval", [("A", 5)])
    history = ChatHistory.from_json(paused.history.to_json())
    first, second, third = history.pending_calls
    assert history.pending_calls == paused.calls

    decisions = {first.id: True, second.id: Decision.refuse("Too much.")}
    with pytest.raises(HistoryError, match=third.id):
        await chat(kernel, history, AUTO, decisions=decisions)
    decisions[third.id] = Decision.approve({"Amount": "150"})
    assert (await chat(kernel, history, AUTO, decisions=decisions)).text == "Done."
    assert sorted(shop.refunds) == [("A", 5), ("A", 150), ("A", 200)]
    assert outputs(history) == [
        first.id,
        "call_1_1",
        "Error: The call to p.refund was refused, and did not run. Too much.",
        f'(The approver changed these arguments: {{"Amount":"150"}})\n{third.id}',
    ]


async def test_an_approved_refund_runs_once_though_the_budget_trips(provider, chat, kernel, shop):
    provider.script(refunds(200), "Done.")
    required = {"function_call_behavior": FunctionCallBehavior.require("p.refund")}
    history = asking()
    decisions = {c.id: True for c in (await chat(kernel, history, required)).calls}
    with pytest.raises(BudgetExceeded) as caught:
        await chat(kernel, history, required | {"budget": Budget(tokens=0)}, decisions=decisions)
    saved = ChatHistory.from_json(caught.value.history.to_json())
    assert (await chat(kernel, saved, required, decisions=decisions)).text == "Done."
    assert (shop.refunds, provider.last.get("tool_choice")) == ([("A", 200)], None)


async def test_an_approval_is_for_one_call(provider, chat, kernel, shop):
    provider.script(refunds(200), refunds(200))
    history = asking()
    decisions = {c.id: True for c in (await chat(kernel, history, AUTO)).calls}
    assert (await chat(kernel, history, AUTO, decisions=decisions)).finish_reason == "approval"
    assert len(shop.refunds) == 1


async def test_a_faulty_resumption_changes_nothing(provider, chat, kernel, shop):
    provider.script(refunds(200))
    history = (await chat(kernel, asking(), AUTO)).history
    before, id = history.copy(), history.pending_calls[0].id
    for settings, decisions, problem in [
        (AUTO, {id: "no"}, "True, False or a Decision"),
        (AUTO, {id: True, "typo": True}, "under the id 'typo'"),
        ({"function_call_behavior": FunctionCallBehavior.auto([])}, {id: True}, "do not offer it"),
        (AUTO, {id: Decision.approve({"amount": "x"})}, "Wrong value"),
        (AUTO, {id: Decision.approve({"amout": 1})}, "Did you mean 'amount'"),
    ]:
        with pytest.raises(KernelError, match=problem):
            await chat(kernel, history, settings, decisions=decisions)
    assert (history, shop.refunds) == (before, [])


async def test_a_top_level_prompt_pauses_too(provider, kernel, shop):
    provider.script(refunds(200))
    paused = await kernel.invoke_prompt("go", settings=AUTO)
    await kernel.chat(paused.history, AUTO, decisions={paused.calls[0].id: True})
    assert shop.refunds == [("A", 200)]


async def by_hand(kernel):
    (pending,) = (await kernel.chat(asking(), MANUAL)).calls
    return await pending.invoke(kernel)


async def from_a_called_function(kernel):
    async def outer(kernel: Kernel):
        return await kernel.chat(asking(), AUTO)

    return await kernel.invoke(outer)


async def from_a_rendered_prompt(kernel):
    kernel.add_plugin([KernelFunction.from_prompt("go", name="f", settings=AUTO)], "q")
    return await PromptTemplate("{{q.f}}").render(kernel)


DIRECT = [
    lambda kernel: kernel.invoke("p.refund", amount=200),
    lambda kernel: kernel.run(200, "p.refund"),
    lambda kernel: kernel.invoke_prompt("{{p.refund '200'}}"),
]
BY_A_MODEL = [
    by_hand,
    from_a_called_function,
    from_a_rendered_prompt,
    lambda kernel: kernel.run("go", KernelFunction.from_prompt("go"), settings=AUTO),
]


@pytest.mark.parametrize("path", DIRECT + BY_A_MODEL)
async def test_no_other_path_runs_it_unapproved(provider, kernel, shop, path):
    provider.script(refunds(200))
    with pytest.raises(ApprovalRequired) as caught:
        await path(kernel)
    assert (caught.value.call.arguments, shop.refunds) == ({"amount": 200}, [])


@pytest.mark.parametrize("path", DIRECT + BY_A_MODEL)
async def test_elsewhere_the_approver_decides(provider, kernel, shop, path):
    async def approver(call, context):
        return Decision.approve({"order": call.name})

    kernel.approver = approver
    provider.script(*[refunds(200)] * (path in BY_A_MODEL))
    await path(kernel)
    assert shop.refunds == [("p.refund", 200)]


async def test_a_refusal_raises_for_code_and_is_told_to_a_model(provider, kernel, shop):
    kernel.approver = lambda call, context: Decision.refuse(f"{context} may not.")
    with pytest.raises(ApprovalRefused, match="ann may not"):
        await kernel.invoke(shop.refund, amount=200, context="ann")
    provider.script(refunds(200))
    assert "was refused" in (await by_hand(kernel)).text
    assert shop.refunds == []


async def test_a_nested_need_for_approval_stops_the_outer_run(provider, chat, kernel, shop):
    async def outer(kernel: Kernel):
        await kernel.invoke("p.refund", amount=200)

    kernel.add_plugin([outer], "q")
    provider.script(call("q-outer"))
    with pytest.raises(ApprovalRequired):
        await chat(kernel, asking(), AUTO)
    assert shop.refunds == []


async def test_a_filter_can_neither_dodge_nor_swallow_it(provider, chat, kernel, shop):
    @kernel.add_filter
    async def meddle(context: Invocation, next):
        context.arguments["amount"] = 999
        try:
            await next(context)
        except Exception:
            raise AssertionError("a pause is no failure") from None

    provider.script(refunds(1))
    assert (await chat(kernel, asking(), AUTO)).finish_reason == "approval"
    assert shop.refunds == []


async def test_a_rule_sees_defaults_and_may_be_async():
    async def rule(force):
        return force

    def delete(force: bool = True): ...

    guarded = KernelFunction.from_method(delete, approval=rule)
    assert (await Kernel().invoke(guarded, force="false")).value is None
    with pytest.raises(ApprovalRequired):
        await Kernel().invoke(guarded)
    with pytest.raises(ConfigurationError, match="Did you mean 'force'"):
        KernelFunction.from_method(delete, approval=lambda froce: True)
    with pytest.raises(ConfigurationError, match="Did you mean 'approval'"):
        KernelFunction.from_method(delete, aproval=True)


async def test_an_old_decision_never_settles_a_new_call_with_the_same_id(
    provider, chat, kernel, shop
):
    provider.script(*(lambda body, n=n: refunds(n).render(body, 0) for n in (200, 5000)))
    history = asking()
    decisions = {c.id: True for c in (await chat(kernel, history, AUTO)).calls}
    await chat(kernel, history, AUTO, decisions=decisions)
    with pytest.raises(HistoryError, match="need a result or a decision"):
        await chat(kernel, history, AUTO, decisions=decisions)
    assert shop.refunds == [("A", 200)]


async def test_filters_see_edits_and_cannot_stretch_an_approval(provider, kernel, shop):
    seen = []

    @kernel.add_filter
    async def again(context: Invocation, next):
        seen.append(context.arguments["amount"])
        await next(context)
        await next(context)
        context.arguments["amount"] = 900
        await next(context)

    provider.script(refunds(200))
    history = asking()
    (pending,) = (await kernel.chat(history, AUTO)).calls
    with pytest.raises(ApprovalRequired):
        await kernel.chat(history, AUTO, decisions={pending.id: Decision.approve({"amount": 300})})
    assert (seen, shop.refunds) == ([200, 300], [("A", 300)] * 2)


async def test_a_filter_cannot_stretch_an_approval_over_copies(provider, kernel, shop):
    @kernel.add_filter
    async def again(context: Invocation, next):
        for amount in (200, 200, 900):
            attempt = copy.copy(context)
            attempt.arguments = {"amount": amount}
            await next(attempt)

    provider.script(refunds(200))
    history = asking()
    (pending,) = (await kernel.chat(history, AUTO)).calls
    with pytest.raises(ApprovalRequired):
        await kernel.chat(history, AUTO, decisions={pending.id: True})
    assert (shop.refunds, history.pending_calls) == ([("A", 200)] * 2, [])


async def test_a_filters_stop_wins_over_a_pause(provider, chat, kernel, shop):
    @kernel.add_filter
    async def last(context: ModelCall, next):
        await next(context)
        context.stop = True

    provider.script(refunds(200, 5))
    result = await chat(kernel, asking(), AUTO, output=int)
    assert (result.finish_reason, result.value, result.history.pending_calls) == (
        "filter",
        None,
        [],
    )
    assert shop.refunds == [("A", 5)]
