"""The kernel's effects as the workflow has them: each one is an activity.

A prompt or a plan is made of several effects, so it runs here in the workflow, as the loop does.
"""

import asyncio
import functools
import itertools
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from msgspec.structs import replace
from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, is_cancelled_exception

from kernlet import (
    CallResult,
    Chunk,
    ConfigurationError,
    Decision,
    FunctionCall,
    FunctionResult,
    Kernel,
    KernelFunction,
    UnavailableError,
)
from kernlet.assistants.functions import Delegate
from kernlet.calling.calls import CallRunner
from kernlet.calling.effects import Effects
from kernlet.calling.text import original_of
from kernlet.contents import Emit
from kernlet.filters import Invocation, ModelCall, ModelRequest
from kernlet.functions.approval import Paused
from kernlet.functions.runs import Run, current_run
from kernlet.services import Reply
from kernlet.temporal.activities import namesakes
from kernlet.temporal.errors import LimitReached, OutcomeUnknown
from kernlet.temporal.payloads import Done, Event, Task, Verdict, dump, load, plain_call
from kernlet.temporal.settings import pack_settings
from kernlet.temporal.values import Value, pack

HEARTBEAT_TIMEOUT = timedelta(seconds=6)
MAX_STEP_TIME = timedelta(days=1)
MAX_ATTEMPTS = 6
# Temporal ends a workflow at 50 MiB or 51,200 events, and takes 4 MiB of commands at a time.
MAX_HISTORY_BYTES, MAX_HISTORY_EVENTS = 40_000_000, 45_000
_MAX_BYTES_AT_ONCE, _MAX_STEPS_AT_ONCE = 3_500_000, 200

_RETRIED, _ONCE = RetryPolicy(maximum_attempts=MAX_ATTEMPTS), RetryPolicy(maximum_attempts=1)


class DurableEffects(Effects):
    """One run's.

    Attributes:
        events: What a watcher is shown.
        waiting: The calls that need a decision.
        shows_steps: Whether the run is a pipeline or a plan, whose own steps are events.
    """

    def __init__(self, kernel: Kernel) -> None:
        self.events: list[Event] = []
        self.waiting: dict[str, FunctionCall] = {}
        self.verdicts: dict[str, Verdict] = {}
        self.shows_steps = False
        self._kernel = kernel
        self._numbers = itertools.count(1)
        self._sending: list[int] = []

    async def show(self, chunks: list[Chunk]) -> None:
        """The run's `emit`, so that a watcher sees no more than the reader of a stream would."""
        self.events += map(Event.of, chunks)

    async def request(self, step: ModelRequest, run: Run, emit: Emit | None) -> Reply:
        run.check_tokens()
        request, own = step.request, original_of(step.service)
        service = self._kernel.services.names_of(own)[0]
        done = await self._perform(
            "request",
            service,
            retried=True,
            round=step.round,
            service=service,
            namesake=[each is own for each in namesakes(self._kernel, service)].index(True),
            messages=list(request.messages),
            settings=pack_settings(replace(request.settings, function_call_behavior=None)),
            tools=list(request.tools),
            tool_choice=request.tool_choice,
        )
        assert done.reply is not None
        if emit and (text := done.reply.message.text):
            await emit([Chunk(text, round=step.round)])
        return done.reply

    async def call(
        self, step: ModelCall, runner: CallRunner, decision: Decision | None
    ) -> CallResult:
        asked, function = step.call, runner.functions.get(step.call.name)
        if not (function and _runs_in_workflow(function)):
            return await self._call_on_a_worker(step, runner, function)
        try:
            return await runner.run(step, decision)
        except Paused as paused:
            decision = await self._ask_a_client(paused.call)
        step.call = asked  # the filters run again, and must not change it twice
        return await runner.run(step, decision)

    async def _call_on_a_worker(
        self, step: ModelCall, runner: CallRunner, function: KernelFunction | None
    ) -> CallResult:
        call, watched = step.call, self._kernel.filters.has(ModelCall)
        try:
            done = await self._run_function(
                "call",
                function,
                runner.on_begin and functools.partial(runner.on_begin, call),
                call=call,
                may_pause=runner.may_pause,
                round=step.round,
                arguments=pack(runner.variables or {})
                if function and function.signature.sees_all
                else {},
                messages=list(step.history or ()) if watched else None,
            )
        except OutcomeUnknown as error:
            return CallResult(call, f"Error: {error}", error=error)
        assert done.ended is not None
        step.stop = done.stop
        return done.ended.result(function)

    async def invoke(self, step: Invocation) -> FunctionResult[Any]:
        run = current_run()
        if not (self.shows_steps and run and run.depth == 1):
            return await self._invoke(step)
        call = FunctionCall(step.function.qualified_name, {}, f"step_{len(self.events)}")
        await self.show([Chunk(call=call)])
        result = await self._invoke(step)
        await self.show([Chunk(result=CallResult(call, result.text))])
        return result

    async def _invoke(self, step: Invocation) -> FunctionResult[Any]:
        function = step.function
        if _runs_in_workflow(function):
            return await function.invoke(step)
        with Run(step.context, step.settings.budget) as run:
            settings = pack_settings(replace(step.settings, budget=None))
            work = self._run_function(
                "invoke", function, arguments=pack(step.arguments), settings=settings
            )
            done = await run.in_time(work)
        assert done.outcome is not None
        result = replace(done.outcome.result(function), usage=run.usage)
        if step.emit:
            await step.emit([Chunk(result.text)])
        return result

    async def _run_function(
        self,
        kind: str,
        function: KernelFunction | None,
        on_begun: Callable[[], None] | None = None,
        **fields: Any,
    ) -> Done:
        """Run it, and once more with a decision if it turns out to need one.

        Only a worker knows whether the function began. So `on_begun` is told afterwards, however
        an attempt ended, unless the worker said that the call waits for approval.
        """
        name = function.qualified_name if function else None
        if function and self._kernel.plugins.functions.get(function.qualified_name) is not function:
            raise ConfigurationError(
                f"A worker can run {name} only if it is in one of the kernel's plugins."
            )
        retried = function is None or function.idempotent

        async def attempt(verdict: Verdict | None) -> Done:
            done = None
            try:
                done = await self._perform(
                    kind, name or "", retried, function=name, verdict=verdict, **fields
                )
                return done
            finally:
                if on_begun and not (done and done.waiting):
                    on_begun()

        done = await attempt(None)
        if done.waiting:
            decision = await self._ask_a_client(done.waiting)
            if kind == "invoke" and not decision.approved:
                raise decision.refusal(name or "")
            done = await attempt(Verdict.of(decision))
        return done

    async def approve(self, call: FunctionCall, context: Any = None) -> Decision:
        """The workflow's approver: the kernel's own if it has one, and otherwise a client."""
        if self._kernel.approver is None:
            return await self._ask_a_client(call)
        named, arguments = replace(call, arguments={}), pack(call.arguments)
        done = await self._perform("approve", call.name, True, call=named, arguments=arguments)
        assert done.verdict is not None
        return done.verdict.decision()

    async def _ask_a_client(self, call: FunctionCall) -> Decision:
        # A model may use an id twice, and an old decision must never settle a new call.
        id = f"approval_{next(self._numbers)}"
        self.waiting[id] = replace(plain_call(call), id=id)
        try:
            await workflow.wait_condition(lambda: id in self.verdicts)
        finally:
            del self.waiting[id]
        return self.verdicts.pop(id).decision()

    async def _perform(self, kind: str, name: str, retried: bool, **fields: Any) -> Done:
        run = current_run()
        assert run is not None
        task = Task(
            context=Value.of(run.context),
            budget=run.remaining(),
            guard_writes=run.guard_writes,
            **fields,
        )
        raw = dump(task, "The conversation" if task.messages else f"The input of {name}")
        size, sending = len(raw.payload.data), self._sending

        def has_room() -> bool:
            return sum(sending) + size <= _MAX_BYTES_AT_ONCE and len(sending) < _MAX_STEPS_AT_ONCE

        while not has_room():  # all that wait are woken together, and the first may take the room
            await workflow.wait_condition(has_room)
        _check_history()
        sending.append(size)
        try:
            answer = await workflow.execute_activity(
                f"kernlet.{kind}",
                raw,
                result_type=RawValue,
                summary=name,
                start_to_close_timeout=MAX_STEP_TIME,
                heartbeat_timeout=HEARTBEAT_TIMEOUT,
                retry_policy=_RETRIED if retried else _ONCE,
            )
        except ActivityError as error:
            if is_cancelled_exception(error):
                raise asyncio.CancelledError from None
            if not (isinstance(error.cause, ApplicationError) and error.cause.details):
                lost = UnavailableError if kind == "request" else OutcomeUnknown
                raise lost(f"The worker that had {name} was lost; outcome unknown.") from None
            answer = dump(error.cause.details[0])
        finally:
            sending.remove(size)
        done = load(answer, Done)
        run.spend(done.usage)
        run.add(rounds=done.rounds, calls=done.calls)
        if done.fault:
            raise done.fault.error()
        return done


def _runs_in_workflow(function: KernelFunction) -> bool:
    """A delegated assistant has a kernel and a store of its own, which only a worker may use."""
    return function.composite and not isinstance(function, Delegate)


def _check_history() -> None:
    info = workflow.info()
    size, events = info.get_current_history_size(), info.get_current_history_length()
    if size > MAX_HISTORY_BYTES or events > MAX_HISTORY_EVENTS:
        raise LimitReached(
            f"The run's record in Temporal has {size:,} bytes in {events:,} events, which is near "
            "its limit. Go on in a new run, from the error's history."
        )
