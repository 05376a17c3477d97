"""The loop. Its only effects are asking a service and running a function."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from kernlet.calling.calls import CallRunner
from kernlet.calling.ledger import Ledger
from kernlet.calling.output import MAX_REPAIRS, Output, repair_request
from kernlet.calling.requests import opening_messages, with_fresh_ids
from kernlet.calling.text import as_chat
from kernlet.contents import (
    CallResult,
    ChatHistory,
    Chunk,
    Emit,
    FinishReason,
    FunctionCall,
    FunctionResult,
    Message,
)
from kernlet.errors import ConfigurationError, HistoryError, OutputError, report
from kernlet.filters import ModelCall, ModelRequest
from kernlet.functions import Decision
from kernlet.functions.approval import Decisions, Paused, checked_decisions
from kernlet.functions.runs import Run
from kernlet.runtime import telemetry
from kernlet.schema.coercion import Mismatch
from kernlet.services import ChatRequest, ChatService, Reply, TextService
from kernlet.settings import FunctionCallBehavior, PromptExecutionSettings

if TYPE_CHECKING:
    from kernlet.kernel import Kernel

_NO_CALLS = FunctionCallBehavior.auto([])


class Conversation:
    """One run of a model on a history, to which it appends all that is said.

    Args:
        variables: The caller's own, for functions that take `KernelArguments`.
        may_pause: Whether the caller can resume it. If not, the kernel's approver decides.
    """

    def __init__(
        self,
        kernel: Kernel,
        service: ChatService | TextService,
        history: ChatHistory,
        settings: PromptExecutionSettings,
        *,
        output: Any = None,
        context: Any = None,
        emit: Emit | None = None,
        variables: Mapping[str, Any] | None = None,
        may_pause: bool = False,
    ) -> None:
        self._kernel, self._history, self._emit = kernel, history, emit
        self._service = as_chat(service)
        self._output = None if output is None else Output(output)
        if self._output:
            settings = replace(settings, response_format=self._output.schema)
        self._settings = settings
        self._behavior = settings.function_call_behavior or _NO_CALLS
        self._offer = kernel.plugins.offer(self._behavior.functions, self._behavior.exclude)
        if self._behavior.choice == "required" and not self._offer.functions:
            raise ConfigurationError("A call is required, but no function is offered.")
        self._run = Run(context, settings.budget, history)
        self._ledger = Ledger(history)
        self._runner = CallRunner(self._offer.functions, variables, may_pause, self._ledger.begin)
        self._round = 0
        self._results: list[CallResult] = []

    async def run(self, decisions: Decisions | None = None) -> FunctionResult[Any]:
        span = telemetry.span("invoke_agent", {"gen_ai.operation.name": "invoke_agent"})
        with span, self._run, self._ledger:
            return await self._run.in_time(self._converse(checked_decisions(decisions)))

    async def _converse(self, decisions: Decisions) -> FunctionResult[Any]:
        history, repairs = self._history, 0
        settled = self._settle(decisions)
        if settled and (ended := await self._call(history.pending_calls, settled)):
            return ended
        choice = self._behavior.choice
        if choice == "required" and history[-1].output:
            choice = "auto"  # a run that is resumed has made its required call
        for self._round in itertools.count():
            at_limit = not self._run.has_rounds_left()
            reply = await self._ask("none" if at_limit else choice)
            history.add(reply.message)
            calls = reply.message.calls
            if choice == "required" and not at_limit:
                choice = "auto"
                if not calls:
                    report(f"{self._service.model_id} did not make the call that was required.")
            if calls and not self._behavior.auto_invoke:
                self._runner.hand_over(calls)
                await self._tell([Chunk(call=call, round=self._round) for call in calls])
                return self._stopped(reply, "calls", calls)
            if calls and at_limit:
                self._ledger.open(calls)
                return self._stopped(reply, "round_limit")
            if calls:
                if ended := await self._call(calls, {}, reply):
                    return ended
                continue
            cut_short = at_limit and bool(self._offer.functions)
            try:
                value = self._answer(reply, repairs)
            except Mismatch as problem:
                repairs += 1
                history.add(Message.follow_up(repair_request(problem)))
            else:
                return self._result(reply, value, "round_limit" if cut_short else "stop")
        raise AssertionError("unreachable")

    async def _ask(self, choice: Any) -> Reply:
        messages = opening_messages(self._history, self._settings)
        request = ChatRequest(messages, self._settings, self._offer.tools, choice)
        step = ModelRequest(self._kernel, self._service, request, self._round, self._run.context)
        reply = await self._kernel.effects.request(step, self._run, self._emit)
        return with_fresh_ids(reply, self._history)

    def _answer(self, reply: Reply, repairs: int) -> Any:
        """The value of a final reply. `Mismatch` asks for a repair."""
        text = reply.message.text
        if self._output is None:
            return text
        if reply.finish_reason != "stop":  # asking again would end the same way
            raise OutputError(f"The answer ended with '{reply.finish_reason}': {text[-200:]!r}")
        try:
            return self._output.read(text)
        except Mismatch as problem:
            if repairs < MAX_REPAIRS:
                raise
            raise OutputError(
                f"After {repairs} repairs the answer does not fit: {problem}"
            ) from None

    def _settle(self, decisions: Decisions) -> dict[str, Decision]:
        """The decisions for the pending calls, all of which need one."""
        history = self._history
        if not history:
            raise HistoryError("The history is empty. Add a message before `chat`.")
        pending = {call.id: call for call in history.pending_calls}
        if not pending and not decisions:
            return {}
        # A decision on a call that has its result is a retry, and must change nothing.
        if strays := [id for id in decisions if not history.has_call(id)]:
            raise HistoryError(f"The history has no call with the id {strays[0]!r}.")
        if waiting := [f"{c.name} ({c.id})" for c in pending.values() if c.id not in decisions]:
            raise HistoryError(f"These calls need a result or a decision: {', '.join(waiting)}.")
        settled = {id: Decision.of(decisions[id]) for id in pending}
        for id, decision in settled.items():
            if decision.approved and pending[id].offered:
                self._check_approval(pending[id], decision)
        return settled

    def _check_approval(self, call: FunctionCall, decision: Decision) -> None:
        """A mistake in a decision is the caller's, so it must not use up the call."""
        function = self._offer.functions.get(call.name)
        if function is None:
            raise ConfigurationError(
                f"{call.name} is approved, but these settings do not offer it. "
                "Resume with the settings that the run began with."
            )
        if decision.arguments:
            edited = decision.edit(call.arguments, function.signature, call.name)
            function.signature.bind(edited, call.name, from_model=True)

    async def _call(
        self,
        calls: Sequence[FunctionCall],
        decisions: Mapping[str, Decision],
        reply: Reply | None = None,
    ) -> FunctionResult[Any] | None:
        """Run a round of calls at once. Returns the run's result if they end it."""
        self._ledger.open(calls)
        if reply:
            self._run.count(rounds=1, calls=len(calls))
            await self._tell([Chunk(call=call, round=self._round) for call in calls])
        context = self._run.context
        steps = [ModelCall(self._kernel, c, self._history, self._round, context) for c in calls]
        jobs = [self._call_one(step, decisions.get(step.call.id)) for step in steps]
        # One call's error must not cancel the others, whose outcomes would then be unknown.
        outcomes = (
            [await jobs[0]]
            if len(jobs) == 1
            else await asyncio.gather(*jobs, return_exceptions=True)
        )
        for outcome in outcomes:
            if isinstance(outcome, BaseException):
                raise outcome
            if outcome is not None:
                self._results.append(outcome)
        reply = reply or Reply(Message("assistant"))
        for step, outcome in zip(steps, outcomes, strict=True):
            if step.stop and isinstance(outcome, CallResult):  # a paused call stays as not run
                value = outcome.text if outcome.value is None else outcome.value
                return self._result(reply, None if self._output else value, "filter")
        if paused := [call for call, outcome in zip(calls, outcomes, strict=True) if not outcome]:
            self._ledger.leave(paused)
            return self._stopped(reply, "approval", paused)
        return None

    async def _call_one(self, step: ModelCall, decision: Decision | None) -> CallResult | None:
        """`None` if the call waits for approval."""
        call = step.call
        try:
            result = await self._kernel.effects.call(step, self._runner, decision)
        except Paused:
            return None
        self._ledger.write(call, result.to_message())
        await self._tell([Chunk(result=result, round=self._round)])
        return result

    async def _tell(self, chunks: list[Chunk]) -> None:
        if self._emit:
            await self._emit(chunks)

    def _stopped(
        self, reply: Reply, reason: FinishReason, calls: Sequence[FunctionCall] = ()
    ) -> FunctionResult[Any]:
        """The result of a run that ends with no answer."""
        result = self._result(reply, None if self._output else reply.message.text, reason)
        result.calls = list(calls)
        return result

    def _result(self, reply: Reply, value: Any, reason: FinishReason) -> FunctionResult[Any]:
        cut = reply.finish_reason not in ("stop", "calls") and reason in ("stop", "calls")
        return FunctionResult(
            value,
            self._run.usage,
            reply.finish_reason if cut else reason,
            call_results=self._results,
            choices=(reply.message, *reply.alternatives),
            history=self._history,
            metadata=dict(reply.metadata),
        )
