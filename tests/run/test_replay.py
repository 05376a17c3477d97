"""Nested work pauses at any depth, and is resumed by running it again."""

import asyncio

import pytest

from kernlet import (
    ApprovalRefused,
    ApprovalRequired,
    BudgetExceeded,
    ChatHistory,
    ConfigurationError,
    FunctionCall,
    Kernel,
    KernelFunction,
    RunChanged,
)
from kernlet.assistants import Assistant
from kernlet.planners import HandlebarsPlan
from kernlet.testing import ScriptedChat
from tests.support.chats import AUTO, asking, outputs
from tests.support.shop import Shop, approving, note, refund


@pytest.fixture
def shop():
    return Shop()


def with_job(shop, job, *replies, arguments=None, **options):
    if not isinstance(job, KernelFunction):
        job = KernelFunction.from_method(job, name="job", workflow=True)
    chat = ScriptedChat(FunctionCall("functions.job", arguments or {}), *replies, "done")
    return Kernel(chat, plugins=[shop, job], **options)


async def to_the_end(kernel, decision=True):
    """Returns the model's call's result, and the calls that waited at each pause."""
    result, pauses = await kernel.chat(asking(), AUTO, context="ann"), []
    while result.finish_reason == "approval":
        history = ChatHistory.from_json(result.history.to_json())
        pauses.append(sorted(call.arguments["amount"] for call in history.pending_calls))
        decisions = {call.id: decision for call in history.pending_calls}
        result = await kernel.chat(history, AUTO, decisions=decisions, context="ann")
    return outputs(result.history)[0], pauses


async def in_turn(kernel: Kernel):
    first = await kernel.invoke("Shop.note")
    await kernel.invoke("Shop.refund", amount=1)
    await kernel.invoke("Shop.refund", amount=2)
    return first.value


async def gathered(kernel: Kernel):
    first = await kernel.invoke("Shop.note")
    refunds = [kernel.invoke("Shop.refund", amount=amount) for amount in (1, 2)]
    await asyncio.gather(*refunds, return_exceptions=True)
    return first.value


async def grouped(kernel: Kernel):
    first = await kernel.invoke("Shop.note")
    async with asyncio.TaskGroup() as group:
        for amount in (1, 2):
            group.create_task(kernel.invoke("Shop.refund", amount=amount))
    return first.value


async def piped(kernel: Kernel):
    first = await kernel.run({"amount": 1}, "Shop.note", "Shop.refund")
    await kernel.invoke("Shop.refund", amount=2)
    return "noted 1" if first.value == "refunded 1" else first.value


@pytest.mark.parametrize(
    ("job", "pauses"),
    [(in_turn, [[1], [2]]), (gathered, [[1, 2]]), (grouped, [[1, 2]]), (piped, [[1], [2]])],
)
async def test_a_workflows_steps_each_run_once(shop, job, pauses):
    assert await to_the_end(with_job(shop, job)) == ("noted 1", pauses)
    assert sorted(shop.ran) == [("note", "", "ann"), ("refund", 1, "ann"), ("refund", 2, "ann")]


async def test_a_workflow_meets_the_same_errors_in_a_replay(shop):
    tries = []

    def flaky():
        tries.append(1)
        raise KeyError("gone")

    async def job(kernel: Kernel):
        with pytest.raises(KeyError):
            await kernel.invoke(flaky)
        with pytest.raises(ApprovalRefused):
            await kernel.invoke("Shop.refund", amount=1)
        return "went on"

    assert await to_the_end(with_job(shop, job), False) == ("went on", [[1]])
    assert (tries, shop.ran) == ([1], [])


async def test_a_step_that_differs_from_the_record_is_an_error(shop):
    amounts = [5, 15_000]

    async def job(kernel: Kernel):
        await kernel.invoke("Shop.refund", amount=amounts.pop(0))

    with pytest.raises(RunChanged, match="other arguments"):
        await to_the_end(with_job(shop, job))
    assert not shop.ran


async def test_a_prompt_pauses_in_its_template_and_in_its_own_loop(shop):
    text = "{{Shop.note}} {{Shop.refund amount='1'}}"
    job = KernelFunction.from_prompt(text, name="job", settings=AUTO)
    kernel = with_job(shop, job, [note("inner"), refund(2)], "inner answer")
    assert await to_the_end(kernel) == ("inner answer", [[1], [2]])
    assert len(shop.ran) == 4


async def test_a_plan_pauses(shop):
    plan = HandlebarsPlan("{{Shop-note}} {{Shop-refund amount=3}}")
    job = plan.as_function(Kernel(plugins=[shop]), "job", "Settle.")
    assert await to_the_end(with_job(shop, job)) == ("noted 1 refunded 3", [[3]])


@pytest.mark.parametrize("thread", [None, "own"])
async def test_a_delegated_assistant_pauses(shop, thread):
    inner = ScriptedChat([note(), refund(7)], "settled")
    job = Assistant(inner, name="job", plugins=[shop], store=":memory:").as_function(thread)
    kernel = with_job(Shop(), job, arguments={"message": "Go."})
    assert await to_the_end(kernel) == ("settled", [[7]])
    assert shop.ran == [("note", "", "ann"), ("refund", 7, "ann")]


async def test_an_ordinary_function_is_one_step_and_cannot_pause(shop):
    kernel = with_job(shop, KernelFunction.from_method(in_turn, name="job"))
    with pytest.raises(ApprovalRequired):
        await kernel.chat(asking(), AUTO)


async def test_an_approver_is_asked_in_place_of_a_nested_pause(shop):
    assert await to_the_end(with_job(shop, in_turn, approver=lambda *_: True)) == ("noted 1", [])


async def test_a_stale_copy_of_a_history_gives_the_same_idempotency_key(shop):
    async def job(kernel: Kernel):
        await kernel.invoke("Shop.refund", amount=1)
        await kernel.invoke("Shop.note")

    kernel = with_job(shop, job, "done")
    result = await kernel.chat(asking(), AUTO)
    for copy in (result.history.copy(), result.history.copy()):
        await kernel.chat(copy, AUTO, decisions=approving(result.calls))
    assert shop.keys[0] == shop.keys[1]


async def test_seconds_bound_a_plan_that_never_waits():
    async def tick() -> int:
        return 1

    plan = HandlebarsPlan(
        "{{#each a}}{{#each @root.a}}{{functions-tick}}{{/each}}{{/each}}", allow_loops=True
    )
    with pytest.raises(BudgetExceeded, match="took more than"):
        settings = {"budget": {"seconds": 0.01}}
        await plan.invoke(Kernel(plugins=[tick]), {"a": list(range(90))}, settings=settings)


def test_a_workflow_must_be_async():
    with pytest.raises(ConfigurationError, match="async def"):
        KernelFunction.from_method(lambda: 1, workflow=True)
