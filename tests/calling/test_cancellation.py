import asyncio
import contextlib
import gc
import itertools

import pytest

from kernlet import Kernel, KernelError
from tests.support.chats import AUTO, asking, outputs
from tests.support.provider import STALL, call, calls, delta, sse


class Tools:
    def __init__(self):
        self.begun, self.ended = [], []

    async def work(self, name: str, steps: int = 1):
        self.begun.append(name)
        for _ in range(steps):
            await asyncio.sleep(0)
        self.ended.append(name)
        return f"did {name}"


class CancelAt:
    """Drives a coroutine, and cancels its task as it goes into its n-th wait."""

    def __init__(self, coroutine, n):
        self.steps, self.n = coroutine.__await__(), n

    def __await__(self):
        resume, sent = self.steps.send, None
        for count in itertools.count():
            try:
                waiting = resume(sent)
            except StopIteration as end:
                return end.value
            if count == self.n:
                asyncio.current_task().cancel()
            try:
                resume, sent = self.steps.send, (yield waiting)
            except BaseException as error:
                resume, sent = self.steps.throw, error


def two_rounds(body):
    done = sum(message["role"] == "tool" for message in body["messages"])
    if "tools" not in body or done > 2:
        return "All done now."
    if done:
        return call("p-work", name="c", steps=2)
    return calls(("p-work", {"name": "a", "steps": 5}), ("p-work", {"name": "b"}), text="On it.")


async def check_sendable_and_true(kernel, history, tools):
    assert not history.pending_calls
    names = [call.arguments["name"] for message in history for call in message.calls]
    for name, told in zip(names, outputs(history), strict=True):
        if name in tools.begun:
            assert told == f"did {name}" if name in tools.ended else "outcome unknown" in told
        else:
            assert "did not run" in told
    assert (await kernel.chat(history)).text == "All done now."


async def test_cancelled_at_every_await(provider, chat):
    provider.default = two_rounds
    for n in itertools.count():
        tools, history = Tools(), asking()
        kernel = provider.kernel(tools.work)
        task = asyncio.ensure_future(CancelAt(chat(kernel, history, AUTO), n))
        await asyncio.wait([task])
        await check_sendable_and_true(kernel, history, tools)
        if not task.cancelled():
            break
    assert n > 5
    assert task.result().text == "All done now."


async def test_cancelled_at_every_turn_of_the_loop_while_calls_run(provider, chat):
    provider.default = two_rounds
    seen = set()
    for turns in range(12):
        tools, history = Tools(), asking()
        kernel = provider.kernel(tools.work)
        task = asyncio.create_task(chat(kernel, history, AUTO))
        while len(history) == 1:  # noqa: ASYNC110
            await asyncio.sleep(0)
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        seen.add(tuple(told[-8:] for told in outputs(history)))
        await check_sendable_and_true(kernel, history, tools)
    assert {("not run.", "not run."), ("unknown.", "did b")} <= seen


async def test_a_timeout_during_parallel_calls(provider):
    provider.default = "All done now."
    tools, history = Tools(), asking()
    provider.script(calls(*(("p-work", {"name": name, "steps": 10**9}) for name in "ab")))
    kernel = provider.kernel(tools.work)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(kernel.chat(history, AUTO), 0.3)
    assert tools.begun == ["a", "b"]
    await check_sendable_and_true(kernel, history, tools)


async def test_leaving_a_stream_at_every_chunk(provider):
    provider.default = two_rounds
    for n in itertools.count():
        tools, history, seen = Tools(), asking(), []
        kernel = provider.kernel(tools.work)
        stream = kernel.chat_stream(history, AUTO)
        async for chunk in stream:
            seen.append(chunk)
            if len(seen) > n:
                break
        else:
            break
        if not any(chunk.result for chunk in seen):
            assert tools.begun == []
        await check_sendable_and_true(kernel, history, tools)  # at once, with no `await` between
    assert n > 15


async def test_no_function_starts_before_the_reader_is_there(provider):
    tools = Tools()
    kernel = provider.script(call("p-work", name="a")).kernel(tools.work)
    async for chunk in kernel.chat_stream(asking(), AUTO):
        if chunk.call:
            await asyncio.sleep(0.05)
            assert tools.begun == []
    assert tools.begun == ["a"]


@pytest.mark.parametrize("how", ["drop", "with", "break"])
async def test_leaving_a_stream_closes_its_connection(provider, how):
    stream = provider.script(sse(delta({"content": "a"}), STALL)).kernel().chat_stream(asking())
    if how == "drop":
        await anext(stream)
        del stream
        gc.collect()
    elif how == "with":
        async with stream:
            await anext(stream)
    else:
        async for _ in stream:
            break
        with pytest.raises(KernelError, match="left before its end"):
            await anext(stream)
        with pytest.raises(KernelError, match="read to its end"):
            _ = stream.result
    assert await asyncio.to_thread(provider.disconnected.wait, 5)
    assert asyncio.all_tasks() == {asyncio.current_task()}


async def test_a_run_that_swallows_its_cancellation_still_ends():
    async def stubborn():
        yield "a"
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
        yield "b"

    stream = Kernel().invoke_stream(stubborn)
    await anext(stream)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(anext(stream), 0.05)
    assert asyncio.all_tasks() == {asyncio.current_task()}
