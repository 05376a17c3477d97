"""Nested work pauses at any depth, and is resumed by running it again."""

import asyncio
import contextlib

import pydantic
import pytest

from kernlet import (
    ApprovalRefused,
    ApprovalRequired,
    BudgetExceeded,
    ChatHistory,
    ConfigurationError,
    FunctionCall,
    HistoryError,
    Kernel,
    KernelFunction,
    RunChanged,
)
from kernlet.assistants import Assistant
from kernlet.planners import HandlebarsPlan
from kernlet.reducers import MessageReducer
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


async def slow(seconds: float) -> float:
    await asyncio.sleep(seconds)
    return seconds


async def broken() -> None:
    raise ValueError("no")


async def with_a_timeout(kernel: Kernel):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(0.02):
            await kernel.invoke(slow, seconds=60)
    return 1


async def with_a_failed_group(kernel: Kernel):
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(kernel.invoke(slow, seconds=60))
            group.create_task(kernel.invoke(broken))
    except* ValueError:
        pass
    return 1


async def with_a_race(kernel: Kernel):
    second_ended = asyncio.Event()

    async def runner(number: int) -> int:
        if number == 2:
            await second_ended.wait()
            await asyncio.sleep(0.01)
        second_ended.set()
        return number

    tasks = [asyncio.ensure_future(kernel.invoke(runner, number=number)) for number in (2, 1)]
    (first,), rest = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    await asyncio.gather(*rest)
    return first.result().value


async def with_a_backoff(kernel: Kernel):
    async def later():
        await asyncio.sleep(0.02)
        await kernel.invoke(slow, seconds=0)

    await asyncio.gather(later(), kernel.invoke(slow, seconds=0.05))
    return 1


async def with_streams(kernel: Kernel):
    def halves():
        yield from (0.25, 0.75)

    return int(sum([float(chunk.text) async for chunk in kernel.invoke_stream(halves)]))


class Declined(Exception):
    def __init__(self, codes):
        super().__init__("declined")
        self.codes = codes


async def with_odd_errors(kernel: Kernel):
    def decline():
        raise Declined([1])

    def validate():
        pydantic.TypeAdapter(int).validate_python("x")

    def group():
        raise ExceptionGroup("both", [KeyError("a")])

    with pytest.raises(pydantic.ValidationError):
        await kernel.invoke(validate)
    with pytest.raises(ExceptionGroup) as grouped:
        await kernel.invoke(group)
    with pytest.raises(Declined) as declined:
        await kernel.invoke(decline)
    return declined.value.codes[0] * len(grouped.value.subgroup(KeyError).exceptions)


async def with_a_live_object(kernel: Kernel):
    opened = await kernel.invoke(KernelFunction.from_method(asyncio.Lock, read_only=True))
    return int(isinstance(opened.value, asyncio.Lock))


@pytest.mark.parametrize(
    "before",
    [
        with_a_timeout,
        with_a_failed_group,
        with_a_race,
        with_a_backoff,
        with_streams,
        with_odd_errors,
        with_a_live_object,
    ],
)
async def test_ordinary_async_code_takes_the_same_way_in_a_replay(shop, before):
    async def job(kernel: Kernel):
        await kernel.invoke("Shop.refund", amount=await before(kernel))
        return (await kernel.invoke("Shop.refund", amount=2)).value

    assert await to_the_end(with_job(shop, job)) == ("refunded 2", [[1], [2]])
    assert len(shop.ran) == 2


async def test_a_streamed_answer_is_streamed_again_in_a_replay(shop):
    async def job(kernel: Kernel):
        text = "".join([chunk.text async for chunk in kernel.invoke_prompt_stream("How much?")])
        return (await kernel.invoke("Shop.refund", amount=text)).value

    assert await to_the_end(with_job(shop, job, "7")) == ("refunded 7", [[7]])


async def test_nobody_is_asked_if_the_run_could_not_go_on(shop):
    async def job(kernel: Kernel):
        await kernel.invoke(lambda: object())
        await kernel.invoke("Shop.refund", amount=1)

    result = await with_job(shop, job).chat(asking(), AUTO)
    assert result.finish_reason == "stop"
    assert "cannot be stored" in str(result.call_results[0].error)


async def test_a_branch_that_outlives_a_pause_begins_nothing(shop):
    async def job(kernel: Kernel):
        async def later():
            await shop.leave.wait()
            await kernel.invoke("Shop.note")

        await asyncio.gather(kernel.invoke("Shop.refund", amount=1), later())

    kernel = with_job(shop, job)
    paused = await kernel.chat(asking(), AUTO, context="ann")
    shop.leave.set()
    await asyncio.sleep(0.01)
    assert not shop.ran
    await kernel.chat(paused.history, AUTO, decisions=approving(paused.calls), context="ann")
    assert sorted(shop.ran) == [("note", "", "ann"), ("refund", 1, "ann")]


async def test_a_reduced_history_keeps_its_run_and_a_rebuilt_one_is_refused(shop):
    kernel = with_job(shop, in_turn)
    paused = await kernel.chat(asking(), AUTO)
    rebuilt = ChatHistory(messages=paused.history)
    with pytest.raises(HistoryError, match="lost the record"):
        await kernel.chat(rebuilt, AUTO, decisions=approving(rebuilt.pending_calls))
    reduced = await MessageReducer(2).reduce(paused.history)
    await kernel.chat(reduced, AUTO, decisions=approving(paused.calls))
    assert [ran[0] for ran in shop.ran] == ["note", "refund"]
