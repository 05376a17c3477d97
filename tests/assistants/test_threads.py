"""What an assistant promises, on either store."""

import asyncio

import pytest

from benchmarks import crashes
from kernlet import (
    ArgumentError,
    ChatHistory,
    Decision,
    FunctionCall,
    HistoryError,
    Kernel,
    NotFoundError,
    OutputError,
    UnavailableError,
    kernel_function,
    run_sync,
)
from kernlet.assistants import Assistant, ThreadBusy, ThreadLost, Threads
from kernlet.filters import Invocation, ModelCall, Next
from kernlet.testing import ScriptedChat
from tests.support.postgres import drop_connections


class Crash(BaseException):
    """Ends a turn with no chance to store anything more."""


class Shop:
    def __init__(self):
        self.ran, self.entered, self.leave = [], asyncio.Event(), asyncio.Event()

    @kernel_function
    async def pay(self) -> str:
        self.ran.append("pay")
        return "paid"

    @kernel_function(approval=True)
    async def refund(self, amount: int = 1) -> str:
        self.ran.append(amount)
        return "refunded"

    @kernel_function
    async def slow(self) -> str:
        self.entered.set()
        await self.leave.wait()
        return "slow"

    @kernel_function
    async def fatal(self) -> str:
        self.ran.append("fatal")
        if len(self.ran) == 1:
            raise Crash
        return "survived"

    @kernel_function(idempotent=True)
    async def harmless(self) -> str:
        return await self.fatal()


def call(name, id=None, **arguments):
    return FunctionCall(f"Shop.{name}", arguments, id or name)


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def make(store, shop):
    def make(*replies, filters=(), instructions="", **options):
        kernel = Kernel(ScriptedChat(*replies), filters=filters)
        return Assistant(kernel, instructions, plugins=[shop], store=store, **options)

    return make


@pytest.fixture
def texts(store):
    async def texts(name="t"):
        return [message.text for message in (await Threads(store).read(name)).history]

    return texts


async def test_threads_are_stored_listed_and_deleted(make, texts):
    odd = 'it\'s "\0" 雨'
    first = make(call("pay"), "Paid.", "Hi.")
    result = await first.send("t", "Pay\0")
    await first.send(odd, "Hello")
    assert (await first.threads.read("t")).history == result.history
    stream = make("Once only.").send_stream("t", "How often?")
    assert [chunk.text async for chunk in stream] == ["Once ", "only."]
    assert await texts() == ["Pay\0", "", "paid", "Paid.", "How often?", "Once only."]
    assert [(t.name, t.length) for t in await first.threads.list()] == [("t", 6), (odd, 2)]
    assert [await first.threads.delete("t") for _ in range(2)] == [True, False]
    for use in (first.threads.read, first.resume):
        with pytest.raises(NotFoundError):
            await use("t")
    assert [thread.name for thread in await first.threads.list()] == [odd]


def test_synchronous_code_and_several_loops(make):
    assistant = make("1", "2", "3")
    asyncio.run(assistant.send("t", "a"))
    assert [chunk.text for chunk in assistant.send_stream("t", "b")] == ["2"]
    assert len(run_sync(assistant.send("t", "c")).history) == 6


async def test_two_answers_to_one_approval_run_it_once(make, shop):
    first = make([call("refund"), call("pay")], instructions="Serve {{$user}}.")
    (waiting,) = (await first.send("t", "Refund", user="Ann")).calls
    assert (await first.threads.read("t")).approvals == [waiting] == [call("refund", waiting.id)]
    with pytest.raises(HistoryError, match=r"Shop\.refund"):
        await first.send("t", "Hello?", user="Ann")
    others = [make(lambda request: request.messages[0].text) for _ in range(2)]
    results = await asyncio.gather(*(other.resume("t", {waiting.id: True}) for other in others))
    assert (shop.ran, [result.text for result in results]) == (["pay", 1], ["Serve Ann."] * 2)


async def test_a_finished_turn_gives_its_answer_again_typed_or_streamed(make):
    assistant = make('{"value": [1]}')
    first = await assistant.send("t", "Count", output=list[int])
    assert (await assistant.resume("t", output=list[int])).value == first.value == [1]
    assert [chunk.text async for chunk in assistant.resume_stream("t")] == ['{"value": [1]}']
    with pytest.raises(OutputError, match="does not fit"):
        await assistant.resume("t", output=bool)


async def test_approvals_are_answered_one_at_a_time(make, shop, texts):
    assistant = make([call("refund", "a"), call("refund", "b")], "Done.")
    a, b = (waiting.id for waiting in (await assistant.send("t", "Refund")).calls)
    with pytest.raises(ArgumentError):
        await assistant.resume("t", {b: Decision.approve({"amount": "lots"})})
    paused = await assistant.resume("t", {b: Decision.approve({"amount": 5})})
    assert [waiting.id for waiting in paused.calls] == [a]
    await assistant.resume("t", {a: Decision.refuse("Too late."), b: True})
    assert shop.ran == [5] and (await texts())[2].endswith("Too late.")


@pytest.mark.parametrize(
    ("name", "runs", "told"), [("fatal", 1, "unknown"), ("harmless", 2, "survived")]
)
async def test_a_call_in_flight_at_a_crash(make, shop, texts, name, runs, told):
    with pytest.raises(Crash):
        await make(call(name)).send("t", "Go")
    await make("Yes.").send("t", "Still there?")
    said = await texts()
    assert (len(shop.ran), told in said[2], said[3:]) == (runs, True, ["Still there?", "Yes."])


async def test_a_call_that_had_not_begun_is_run_and_still_needs_approval(make, shop):
    async def crash(context: Invocation, next: Next):
        raise Crash

    with pytest.raises(Crash):
        await make([call("pay"), call("refund")], filters=[crash]).send("t", "Go")
    (waiting,) = (await make().resume("t")).calls
    assert (waiting.name, shop.ran) == ("Shop.refund", ["pay"])
    with pytest.raises(Crash):
        await make(filters=[crash]).resume("t", {waiting.id: Decision.approve({"amount": 7})})
    await make("Done.").resume("t", {waiting.id: False})
    assert shop.ran == ["pay", 7]


async def test_a_turn_that_is_stopped_stays_stopped(make, shop, texts):
    assistant = make(call("pay"), call("slow"), UnavailableError("down"), "Back.", grace=0.05)
    async with assistant.send_stream("t", "Pay") as stream:
        assert (await anext(stream)).call
    turn = asyncio.create_task(assistant.send("t", "Wait"))
    await shop.entered.wait()
    turn.cancel()
    with pytest.raises(UnavailableError):
        await assistant.send("t", "Hello")
    assert (await assistant.resume("t")).text == "Back."
    said = await texts()
    assert (shop.ran, "did not run" in said[2], "unknown" in said[5]) == ([], True, True)


async def test_what_a_filter_makes_of_a_result_is_what_is_stored(make, texts):
    async def hide(context: ModelCall, next: Next):
        await next(context)
        context.result = type(context.result)(context.call, "hidden")

    await make(call("pay"), "ok", filters=[hide]).send("t", "Pay")
    assert (await texts())[2] == "hidden"


async def test_writers_never_interleave(make):
    def echo(request):
        return request.messages[-1].text

    assistants = [make(*[echo] * 4) for _ in range(3)]
    await asyncio.gather(*(assistants[n % 3].send("t", str(n)) for n in range(12)))
    history = (await assistants[0].threads.read("t")).history
    assert [m.text for m in history[::2]] == [m.text for m in history[1::2]]
    assert len(history) == 24 and ChatHistory.from_json(history.to_json()) == history


async def test_a_writer_gives_up_waiting(make, shop, texts):
    holder = make(call("slow"), "Done.", "Free.", wait=0)
    turn = asyncio.create_task(holder.send("t", "Go"))
    await shop.entered.wait()
    for other in (holder, make(wait=0.02)):
        with pytest.raises(ThreadBusy):
            await other.send("t", "Me too")
    shop.leave.set()
    await turn
    assert await texts() == ["Go", "", "slow", "Done."]


@pytest.mark.parametrize("taken_over", [False, True])
async def test_a_writer_that_is_cut_off_goes_on_unless_it_was_replaced(postgres, shop, taken_over):
    first = Assistant(ScriptedChat(call("slow"), "First."), plugins=[shop], store=postgres)
    turn = asyncio.create_task(first.send("t", "Go"))
    await shop.entered.wait()
    assert await asyncio.to_thread(drop_connections, postgres)
    if taken_over:
        second = Assistant(ScriptedChat("Second."), plugins=[shop], store=postgres, wait=5)
        # On this loop it would share the first writer's connections, and so restore its lock.
        await asyncio.to_thread(asyncio.run, second.resume("t"))
    shop.leave.set()
    (outcome,) = await asyncio.gather(turn, return_exceptions=True)
    history = (await first.threads.read("t")).history
    assert isinstance(outcome, ThreadLost) == taken_over
    assert (len(history), history[-1].text) == (4, "Second." if taken_over else "First.")


async def test_a_turn_outlasts_a_restart_of_the_server(restartable, shop):
    url, restart = restartable
    assistant = Assistant(ScriptedChat(call("slow"), "Done."), plugins=[shop], store=url)
    turn = asyncio.create_task(assistant.send("t", "Go"))
    await shop.entered.wait()
    await asyncio.to_thread(restart)
    shop.leave.set()
    await turn
    other = Assistant(ScriptedChat("Free."), store=url)
    result = await asyncio.to_thread(asyncio.run, other.send("t", "Next"))
    assert [m.text for m in result.history] == ["Go", "", "slow", "Done.", "Next", "Free."]


def test_kills_lose_nothing_and_repeat_nothing(store, tmp_path):
    assert crashes.run(store, tmp_path, kills=8, seed=1)["calls"] > 0
