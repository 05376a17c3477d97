"""Commits each step of the kernel's loop to a thread, before the next begins."""

import asyncio
import copy
from collections.abc import Mapping
from typing import Any

from kernlet import (
    CallResult,
    ChatHistory,
    Decision,
    FunctionCall,
    FunctionResult,
    KernelFunction,
    Message,
)
from kernlet.assistants.stored import CallState, Turn
from kernlet.assistants.threads import Writer
from kernlet.calling.calls import CallRunner
from kernlet.calling.effects import Effects
from kernlet.calling.ledger import NOT_RUN, UNKNOWN
from kernlet.contents import Emit, FunctionOutput
from kernlet.filters import Invocation, ModelCall, ModelRequest, Next
from kernlet.functions.approval import Paused
from kernlet.functions.runs import Run
from kernlet.services import Reply


class Journal(Effects):
    """The effects of one turn. What is nested in a call belongs to that call, and is not stored.

    Attributes:
        history: What the loop runs on: the instructions, and then the thread.
        begun: Whether the loop has accepted the turn. Until then nothing is stored.
    """

    def __init__(self, effects: Effects, writer: Writer, turn: Turn) -> None:
        self._effects, self._writer, self._turn = effects, writer, turn
        self.history = ChatHistory(messages=(*turn.instructions, *writer.history))
        self.begun = False
        self._spoken = len(self._speech())
        self._log: list[Message] = []
        self._running: list[tuple[ModelCall, CallState]] = []
        self._one_commit = asyncio.Lock()
        self._failure: Exception | None = None

    def recover(
        self, offered: Mapping[str, KernelFunction], given: Mapping[str, Decision | bool]
    ) -> dict[str, Decision | bool]:
        """Answer the calls that must not run. Returns `decisions` for the loop to take up the rest.

        Only a new decision counts in those. The others are replaced when their calls are made.
        """
        decisions = dict(given)
        for call in self.history.pending_calls:
            state, function = self._turn.calls[call.id], offered.get(call.name)
            if state.waiting and call.id in given:
                state.waiting, state.decision = False, Decision.of(given[call.id])
                continue
            decisions[call.id] = False
            if state.started and not (function and function.idempotent):
                self._give_up(call, UNKNOWN)
            elif function is None and state.decision and state.decision.approved:
                self._give_up(call, NOT_RUN)
        return decisions

    def _give_up(self, call: FunctionCall, text: str) -> None:
        message = _failure(call.id, call.name, text)
        self.history.add(message)
        self._answer(call.id, message)

    async def request(self, step: ModelRequest, run: Run, emit: Emit | None) -> Reply:
        if run.history is self.history:
            await self.commit()
        return await self._effects.request(step, run, emit)

    async def call(
        self, step: ModelCall, runner: CallRunner, decision: Decision | None
    ) -> CallResult:
        if step.history is not self.history:
            return await self._effects.call(step, runner, decision)
        call = step.call
        await self.commit()
        state = self._turn.calls[call.id]
        if state.waiting:
            raise Paused(call)
        self._running.append((step, state))
        try:
            result = await self._effects.call(step, runner, state.decision)
        except Paused:
            state.waiting = True
            await self.commit()
            raise
        self._answer(call.id, result.to_message())
        await self.commit()
        return result

    async def invoke(self, step: Invocation) -> FunctionResult[Any]:
        return await self._effects.invoke(step)

    async def mark_start(self, context: Invocation, next: Next) -> None:
        """The innermost filter. Binding and approval come later still, so it wraps the work."""
        states = [state for step, state in self._running if step.call is context.call]
        if not states:
            return await next(context)
        function = context.function

        async def work(step: Invocation, values: dict[str, Any]) -> FunctionResult[Any]:
            states[0].started = True
            await self.commit()
            return await function.call(step, values)

        context.function = copy.copy(function)
        context.function.call = work  # type: ignore[method-assign]
        try:
            await next(context)
        finally:
            context.function = function

    def _speech(self) -> list[Message]:
        """All but the results, of which the loop writes provisional ones."""
        return [message for message in self.history if not message.output]

    def _catch_up(self) -> None:
        for message in self._speech()[self._spoken :]:
            self._log.append(message)
            self._turn.calls |= {call.id: CallState() for call in message.calls}
            self._spoken += 1

    def _answer(self, call_id: str, message: Message) -> None:
        self._log.append(message)
        del self._turn.calls[call_id]

    async def commit(self, *, ended: bool = False) -> None:
        """After one failure every commit fails, so that the loop cannot take it for a call's."""
        self.begun = True
        self._catch_up()
        async with self._one_commit:
            if self._failure:
                raise self._failure
            try:
                await self._writer.commit(self._log, None if ended else self._turn)
            except Exception as error:
                self._failure = error
                raise

    async def close(self, result: FunctionResult[Any] | None) -> None:
        """Store what the loop left. `None` is a run that was stopped, whose calls stay stopped."""
        if result is None and (self._failure or not self.begun):
            return
        self._catch_up()
        for message in self.history:
            if (output := message.output) and (state := self._turn.calls.get(output.call_id)):
                if state.started:  # perhaps before a crash, of which this run knows nothing
                    self._answer(output.call_id, _failure(output.call_id, output.name, UNKNOWN))
                elif result is not None or not state.waiting:
                    self._answer(output.call_id, message)
        await self.commit(ended=result is not None and result.finish_reason != "approval")


def _failure(call_id: str, name: str, text: str) -> Message:
    return Message("tool", (FunctionOutput(call_id, name, text, failed=True),))
