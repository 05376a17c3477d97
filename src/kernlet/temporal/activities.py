"""The effects and the approver, run on a worker with the kernel's filters."""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from kernlet import (
    ArgumentError,
    ChatHistory,
    Decision,
    FunctionCall,
    Kernel,
    ServiceError,
)
from kernlet.calling.calls import CallRunner
from kernlet.calling.text import as_chat
from kernlet.filters import Invocation, ModelCall, ModelRequest
from kernlet.functions.approval import Paused
from kernlet.functions.runs import Run
from kernlet.runtime.switches import caller_retries
from kernlet.runtime.threads import in_thread
from kernlet.services import ChatRequest, ChatService, Service, Toolset
from kernlet.temporal.errors import Fault, LimitReached
from kernlet.temporal.payloads import Done, Ended, Outcome, Task, Verdict, dump, load, plain_call
from kernlet.temporal.settings import unpack_settings
from kernlet.temporal.values import unpack

HEARTBEAT_SECONDS = 1
_TOO_LARGE = "The function ran, but its result is too large to pass on."

Work = Callable[[Task, Run], Awaitable[Done]]


class _Outage(ApplicationError):
    """The one failure that Temporal is shown, so that it tries the request again."""


class Activities:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    @activity.defn(name="kernlet.request")
    async def request(self, raw: RawValue) -> RawValue:
        return await _perform(raw, self._request)

    @activity.defn(name="kernlet.call")
    async def call(self, raw: RawValue) -> RawValue:
        return await _perform(raw, self._call)

    @activity.defn(name="kernlet.invoke")
    async def invoke(self, raw: RawValue) -> RawValue:
        return await _perform(raw, self._invoke)

    @activity.defn(name="kernlet.approve")
    async def approve(self, raw: RawValue) -> RawValue:
        return await _perform(raw, self._approve)

    async def _request(self, task: Task, run: Run) -> Done:
        kernel, settings = self._kernel, unpack_settings(task.settings)
        service = as_chat(namesakes(kernel, task.service)[task.namesake])
        request = ChatRequest(task.messages or [], settings, Toolset(task.tools), task.tool_choice)
        step = ModelRequest(kernel, service, request, task.round, run.context)
        caller_retries.set(True)  # each activity has a context of its own
        try:
            return Done(reply=await kernel.effects.request(step, run, None))
        except ServiceError as error:
            if not error.retryable:
                raise
            wait = timedelta(seconds=error.retry_after) if error.retry_after else None
            details = dump(Done(fault=Fault.of(error)))
            name = type(error).__name__
            raise _Outage(name, details, type=name, next_retry_delay=wait) from None

    async def _call(self, task: Task, run: Run) -> Done:
        assert task.call is not None
        kernel = self._kernel
        functions = {task.function: kernel.plugins.function(task.function)} if task.function else {}
        pause = task.may_pause or kernel.approver is None
        runner = CallRunner(functions, unpack(task.arguments), may_pause=pause, key=_key())
        history = None if task.messages is None else ChatHistory(messages=task.messages)
        step = ModelCall(kernel, task.call, history, task.round, run.context)
        result = await kernel.effects.call(
            step, runner, task.verdict.decision() if task.verdict else None
        )
        return Done(ended=Ended.of(result), stop=step.stop)

    async def _invoke(self, task: Task, run: Run) -> Done:
        function = self._kernel.plugins.function(task.function or "")
        step = Invocation(
            self._kernel, function, unpack(task.arguments), unpack_settings(task.settings)
        )
        step.key, step.decision = _key(), task.verdict.decision() if task.verdict else None
        step.may_pause = self._kernel.approver is None
        result = await function.invoke(step)
        try:
            return Done(outcome=Outcome.of(result))
        except ArgumentError as error:
            raise ArgumentError(f"{task.function} ran, but its result is lost. {error}") from None

    async def _approve(self, task: Task, run: Run) -> Done:
        assert task.call is not None and self._kernel.approver is not None
        call = FunctionCall(task.call.name, dict(unpack(task.arguments)), task.call.id)
        answer: Any = await in_thread(self._kernel.approver, call, run.context)
        decision = Decision.of(await answer if inspect.isawaitable(answer) else answer)
        return Done(verdict=Verdict.of(decision))


def namesakes(kernel: Kernel, name: str) -> list[Service]:
    """The services with this id, or with no id and this model id."""
    found = [each for each in kernel.services if kernel.services.names_of(each)[0] == name]
    return found or [kernel.services.get(ChatService, name)]


async def _perform(raw: RawValue, work: Work) -> RawValue:
    """An error of the work is its result. Only an outage, or a lost worker, fails an activity."""
    task = load(raw, Task)
    heart = asyncio.create_task(_beat())
    run = Run(None, task.budget, guard_writes=task.guard_writes)
    try:
        run.context = task.context.read()
        with run:
            done = await work(task, run)
    except Paused as paused:
        done = Done(waiting=plain_call(paused.call))
    except _Outage:
        raise
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        if activity.is_cancelled():
            raise asyncio.CancelledError from None
        done = Done(fault=Fault.of(error))  # Temporal would store the exception's text
    finally:
        heart.cancel()
    done.usage, done.rounds, done.calls = run.usage, run.rounds, run.calls
    if done.ended:
        with contextlib.suppress(LimitReached):
            return dump(done)
        done.ended.value = None  # the model needs only the text
        with contextlib.suppress(LimitReached):
            return dump(done)
        done.ended.text, done.ended.fault = _TOO_LARGE, Fault.of(LimitReached(_TOO_LARGE))
    try:
        return dump(done, "A step ran, but its result")
    except (LimitReached, ArgumentError) as error:
        fault = Fault.of(error)
        return dump(Done(usage=run.usage, rounds=run.rounds, calls=run.calls, fault=fault))


async def _beat() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        activity.heartbeat()


def _key() -> str:
    """The same for each attempt at one step, and for no other step."""
    info = activity.info()
    return f"{info.workflow_id}/{info.workflow_run_id}/{info.activity_id}"
