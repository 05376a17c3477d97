"""The kernel's effects as the workflow has them: each one is an activity.

A prompt or a plan is made of several effects, so it runs here in the workflow, as the loop does.
"""

import asyncio
import itertools
from datetime import timedelta
from typing import Any

from msgspec.structs import replace
from temporalio import workflow
from temporalio.common import RawValue, RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, is_cancelled_exception

from kernlet import (
    CallResult,
    ConfigurationError,
    Decision,
    FunctionCall,
    FunctionResult,
    Kernel,
    KernelFunction,
    UnavailableError,
)
from kernlet.calling.calls import CallRunner
from kernlet.calling.effects import Effects
from kernlet.contents import Emit
from kernlet.filters import Invocation, ModelCall, ModelRequest
from kernlet.functions.approval import Paused
from kernlet.functions.runs import Run, current_run
from kernlet.services import Reply
from kernlet.temporal.activities import decision_of, ended, plain_call
from kernlet.temporal.errors import LimitReached, OutcomeUnknown
from kernlet.temporal.payloads import Done, Event, Task, Verdict, dump, load
from kernlet.temporal.values import Value, pack, pack_settings

HEARTBEAT_TIMEOUT = timedelta(seconds=6)
MAX_STEP_TIME = timedelta(days=1)
MAX_ATTEMPTS = 6
# Temporal ends a workflow at 50 MiB or 51,200 events, and takes 4 MiB of commands at a time.
MAX_HISTORY_BYTES, MAX_HISTORY_EVENTS = 40_000_000, 45_000
_MAX_BYTES_AT_ONCE, _MAX_STEPS_AT_ONCE = 3_500_000, 200

_RETRIED, _ONCE = RetryPolicy(maximum_attempts=MAX_ATTEMPTS), RetryPolicy(maximum_attempts=1)


class DurableEffects(Effects):
    """One run's. `events` is what has happened, and `waiting` the calls that need a decision."""

    def __init__(self, kernel: Kernel) -> None:
        self.events: list[Event] = []
        self.waiting: dict[str, FunctionCall] = {}
        self.verdicts: dict[str, Verdict] = {}
        self._kernel = kernel
        self._numbers = itertools.count(1)
        self._sending: list[int] = []

    async def request(self, step: ModelRequest, run: Run, emit: Emit | None) -> Reply:
        run.check_tokens()
        request, services = step.request, self._kernel.services
        # A text service is wrapped by now, and is then known by its model id.
        service = services.names_of(step.service)[0]
        done = await self._perform(
            "request",
            service,
            retried=True,
            round=step.round,
            service=service,
            messages=list(request.messages),
            settings=pack_settings(replace(request.settings, function_call_behavior=None)),
            tools=list(request.tools),
            tool_choice=request.tool_choice,
        )
        assert done.reply is not None
        if text := done.reply.message.text:
            self.events.append(Event(round=step.round, text=text))
        return done.reply

    async def call(
        self, step: ModelCall, runner: CallRunner, decision: Decision | None
    ) -> CallResult:
        self.events.append(Event(round=step.round, call=step.call))
        function = runner.functions.get(step.call.name)
        if function and function.composite:
            try:
                result = await runner.run(step, decision)
            except Paused as paused:
                result = await runner.run(step, await self.approve(paused.call))
        else:
            result = await self._call_on_a_worker(step, runner, function)
        self.events.append(Event(round=step.round, ended=replace(ended(result), value=None)))
        return result

    async def _call_on_a_worker(
        self, step: ModelCall, runner: CallRunner, function: KernelFunction | None
    ) -> CallResult:
        call, watched = step.call, self._kernel.filters.has(ModelCall)
        if runner.on_begin:
            runner.on_begin(call)
        try:
            done = await self._run_function(
                "call",
                function,
                call=call,
                round=step.round,
                arguments=pack(runner.variables or {})
                if function and function.signature.sees_all
                else {},
                messages=list(step.history or ()) if watched else None,
            )
        except OutcomeUnknown as error:
            return CallResult(call, f"Error: {error}", error=error)
        assert done.ended is not None
        step.stop, result = done.stop, done.ended.result()
        if function and done.ended.value:
            return CallResult(
                result.call, result.text, done.ended.value.as_result_of(function), result.error
            )
        return result

    async def invoke(self, step: Invocation) -> FunctionResult[Any]:
        function = step.function
        if function.composite:
            return await function.invoke(step)
        call = FunctionCall(function.qualified_name, {}, f"step_{len(self.events)}")
        self.events.append(Event(call=call))
        async with Run(step.context, step.settings.budget) as run:
            settings = pack_settings(replace(step.settings, budget=None))
            done = await self._run_function(
                "invoke", function, arguments=pack(step.arguments), settings=settings
            )
        assert done.value is not None
        result = FunctionResult(done.value.as_result_of(function), run.usage)
        self.events.append(Event(ended=ended(CallResult(call, result.text))))
        return result

    async def _run_function(
        self, kind: str, function: KernelFunction | None, **fields: Any
    ) -> Done:
        """Run it, and once more with a decision if it turns out to need one."""
        name = function.qualified_name if function else None
        if function and self._kernel.plugins.functions.get(function.qualified_name) is not function:
            raise ConfigurationError(
                f"A worker can run {name} only if it is in one of the kernel's plugins."
            )
        retried = function is None or function.idempotent
        done = await self._perform(kind, name or "", retried, function=name, **fields)
        if done.waiting:
            verdict = await self._wait_for_verdict(done.waiting)
            if kind == "invoke" and not verdict.approved:
                raise Decision.refuse(verdict.reason).refusal(name or "")
            done = await self._perform(
                kind, name or "", retried, function=name, verdict=verdict, **fields
            )
        return done

    async def approve(self, call: FunctionCall, context: Any = None) -> Decision:
        """The kernel's approver."""
        decision = decision_of(await self._wait_for_verdict(plain_call(call)))
        assert decision is not None
        return decision

    async def _wait_for_verdict(self, call: FunctionCall) -> Verdict:
        # A model may use an id twice, and an old decision must never settle a new call.
        id = f"approval_{next(self._numbers)}"
        self.waiting[id] = replace(call, id=id)
        try:
            await workflow.wait_condition(lambda: id in self.verdicts)
        finally:
            del self.waiting[id]
        return self.verdicts.pop(id)

    async def _perform(self, kind: str, name: str, retried: bool, **fields: Any) -> Done:
        run = current_run()
        assert run is not None
        task = Task(context=Value.of(run.context), budget=run.remaining(), **fields)
        raw = dump(task, "The conversation" if task.messages else f"The input of {name}")
        size, sending = len(raw.payload.data), self._sending
        await workflow.wait_condition(
            lambda: sum(sending) + size <= _MAX_BYTES_AT_ONCE and len(sending) < _MAX_STEPS_AT_ONCE
        )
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


def _check_history() -> None:
    info = workflow.info()
    size, events = info.get_current_history_size(), info.get_current_history_length()
    if size > MAX_HISTORY_BYTES or events > MAX_HISTORY_EVENTS:
        raise LimitReached(
            f"The run's record in Temporal has {size:,} bytes in {events:,} events, which is near "
            "its limit. Go on in a new run, from the error's history."
        )
