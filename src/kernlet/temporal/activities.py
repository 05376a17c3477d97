"""The kernel's three effects, done on a worker with its services, functions and filters."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from datetime import timedelta

from msgspec.structs import replace
from temporalio import activity
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from kernlet import (
    ArgumentError,
    CallResult,
    ChatHistory,
    Decision,
    FunctionCall,
    Kernel,
    RateLimitError,
    UnavailableError,
)
from kernlet.calling.calls import CallRunner
from kernlet.calling.text import as_chat
from kernlet.contents.values import to_plain
from kernlet.filters import Invocation, ModelCall, ModelRequest
from kernlet.functions.approval import Paused
from kernlet.functions.runs import Run
from kernlet.runtime.switches import caller_retries
from kernlet.services import ChatRequest, Toolset
from kernlet.temporal.errors import Fault, LimitReached
from kernlet.temporal.payloads import Done, Ended, Task, Verdict, dump, load
from kernlet.temporal.values import Value, unpack, unpack_settings

HEARTBEAT_SECONDS = 1
_TOO_LARGE = "The function ran, but its result is too large to pass on."

Work = Callable[[Task, Run], Awaitable[Done]]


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

    async def _request(self, task: Task, run: Run) -> Done:
        kernel, settings = self._kernel, unpack_settings(task.settings)
        service = as_chat(kernel.services.get_model(replace(settings, service_id=task.service)))
        request = ChatRequest(task.messages or [], settings, Toolset(task.tools), task.tool_choice)
        step = ModelRequest(kernel, service, request, task.round, run.context)
        caller_retries.set(True)  # each activity has a context of its own
        try:
            return Done(reply=await kernel.effects.request(step, run, None))
        except (RateLimitError, UnavailableError) as error:
            wait = timedelta(seconds=error.retry_after) if error.retry_after else None
            details = dump(Done(fault=Fault.of(error)))
            name = type(error).__name__
            raise ApplicationError(str(error), details, type=name, next_retry_delay=wait) from None

    async def _call(self, task: Task, run: Run) -> Done:
        assert task.call is not None
        kernel = self._kernel
        functions = {task.function: kernel.plugins.function(task.function)} if task.function else {}
        runner = CallRunner(functions, unpack(task.arguments), may_pause=True, key=_key())
        history = None if task.messages is None else ChatHistory(messages=task.messages)
        step = ModelCall(kernel, task.call, history, task.round, run.context)
        result = await kernel.effects.call(step, runner, decision_of(task.verdict))
        return Done(ended=ended(result), stop=step.stop)

    async def _invoke(self, task: Task, run: Run) -> Done:
        function = self._kernel.plugins.function(task.function or "")
        step = Invocation(
            self._kernel, function, unpack(task.arguments), unpack_settings(task.settings)
        )
        step.key, step.decision = _key(), decision_of(task.verdict)
        return Done(value=Value.of((await function.invoke(step, pause=True)).value))


async def _perform(raw: RawValue, work: Work) -> RawValue:
    """An error of the work is its result. Only an outage, or a lost worker, fails an activity."""
    task = load(raw, Task)
    heart = asyncio.create_task(_beat())
    run = Run(task.context.read(), task.budget)
    try:
        async with run:
            done = await work(task, run)
    except Paused as paused:
        done = Done(waiting=plain_call(paused.call))
    except ApplicationError:
        raise
    except Exception as error:
        done = Done(fault=Fault.of(error))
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
        return dump(
            replace(done, reply=None, value=None, ended=None, waiting=None, fault=Fault.of(error))
        )


async def _beat() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        activity.heartbeat()


def _key() -> str:
    """The same for each attempt at one step, and for no other step."""
    info = activity.info()
    return f"{info.workflow_id}/{info.workflow_run_id}/{info.activity_id}"


def decision_of(verdict: Verdict | None) -> Decision | None:
    if verdict is None:
        return None
    return Decision(verdict.approved, verdict.reason, unpack(verdict.arguments or {}))


def plain_call(call: FunctionCall) -> FunctionCall:
    return replace(call, arguments=to_plain(call.arguments))


def ended(result: CallResult) -> Ended:
    value = None
    if result.value is not None:
        with contextlib.suppress(ArgumentError):
            value = Value.of(result.value)
    fault = Fault.of(result.error, log=False) if result.error else None
    return Ended(call=plain_call(result.call), text=result.text, value=value, fault=fault)
