"""Carries out one `send` or `resume` on a thread."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kernlet import (
    ArgumentError,
    Budget,
    BudgetExceeded,
    ChatHistory,
    Decision,
    FunctionResult,
    HistoryError,
    Kernel,
    Message,
    NotFoundError,
    OutputError,
    PromptExecutionSettings,
    RunChanged,
)
from kernlet.assistants.fitting import is_refusal, without_refused
from kernlet.assistants.journal import ThreadJournal
from kernlet.assistants.stored import OpenTurn, Turn
from kernlet.assistants.threads import Threads
from kernlet.assistants.writer import Writer
from kernlet.calling.ledger import stopped_call
from kernlet.calling.loop import Conversation
from kernlet.calling.output import Output
from kernlet.calling.resumption import call_path, resumed_offer, take_decisions
from kernlet.contents import Chunk, Emit
from kernlet.functions.collection import Offer
from kernlet.run.journal import Journal, new_terms
from kernlet.run.run import Run, current_run, is_nested
from kernlet.schema.coercion import Mismatch
from kernlet.storage import StorageError

# The event loop keeps only weak references, and nobody may be left to wait for these.
_winding_up: set[asyncio.Task[None]] = set()


@dataclass
class TurnRunner:
    """Give it a `message` to send, or none to resume.

    Attributes:
        name: The assistant's.
        budget: What the caller asked for in this call. It changes the limits of a resumed turn.
        instructions: Renders them for a message.
        grace: Seconds that a call which has begun is given to finish after a cancellation.
        outer: The journal of the run that has delegated this turn.
    """

    kernel: Kernel
    threads: Threads
    thread: str
    name: str
    settings: PromptExecutionSettings
    budget: Budget | None
    instructions: Callable[[Message], Awaitable[list[Message]]]
    grace: float
    output: Any
    context: Any
    message: Message | None = None
    message_id: str | None = None
    decisions: Mapping[str, Decision] = field(default_factory=dict)
    outer: Journal | None = None
    _identify: Callable[[Any], object] | None = None
    _emit: Emit | None = None
    _journal: ThreadJournal | None = None
    _stopping: bool = False

    async def run(self, emit: Emit | None = None) -> FunctionResult[Any]:
        """The turn has a task of its own, so that it can end in good order if this is cancelled.

        Under anyio, as in FastAPI, every `await` after a cancellation is cancelled too. The turn
        then winds up by itself, and holds its thread until it has.
        """
        self._emit = emit
        self._identify = self.kernel.identify
        if parent := current_run():
            self._identify = self._identify or parent.identify
            if self.context is None:
                self.context = parent.context
        task = asyncio.ensure_future(self._run_locked())
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            self._stopping = True
            if self._journal:
                self._journal.stopping = True
            winding_up = asyncio.ensure_future(self._wind_up(task))
            _winding_up.add(winding_up)
            winding_up.add_done_callback(_winding_up.discard)
            await asyncio.shield(winding_up)
            raise

    async def _wind_up(self, task: asyncio.Task[Any]) -> None:
        if self._journal and not task.done():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self.grace):
                    await self._journal.calls_finished()
        # Having seen that it is to stop, it may already be storing that it has.
        if not (self._journal and self._journal.closing):
            task.cancel()
        await asyncio.wait([task])

    async def _run_locked(self) -> FunctionResult[Any]:
        async with self.threads.lock(self.thread) as writer:
            found, id = writer.found, self.message_id
            history = found.history
            if found.refused:
                history = ChatHistory(messages=without_refused(history, found.refused))
            if self.message is None:
                return await (self._resume(writer, history) if found.turn else self._again(writer))
            if id is not None and found.turn and found.turn.message_id == id:
                self._check_same_message(found.history[found.turn.start])
                return await self._resume(writer, history)
            if id is not None and (earlier := await writer.turns(message_id=id)):
                self._check_same_message(found.history[earlier[0].start])
                return await self._stored_result(found.history, earlier[0])
            if found.turn:
                history = await self._end_open_turn(writer, history)
            return await self._begin(writer, history, self.message)

    def _check_same_message(self, stored: Message) -> None:
        if stored != self.message:
            raise ArgumentError(
                f"In the thread '{self.thread}', the message_id {self.message_id!r} belongs to "
                "another message. Give each message an id of its own."
            )

    async def _begin(
        self, writer: Writer, history: ChatHistory, message: Message
    ) -> FunctionResult[Any]:
        turn = OpenTurn([], new_terms(), writer.length, self.message_id, self.name)
        turn.terms.offer, turn.terms.budget = self._offer().names, self.settings.budget
        journal = self._keep(writer, turn)
        journal.note_caller(self._caller())
        journal.check_going()

        async def work() -> FunctionResult[Any]:
            turn.instructions = await self.instructions(message)
            journal.say(message)
            whole = ChatHistory(messages=(*turn.instructions, *history, message))
            return await self._conversation(journal, whole).run()

        return await self._carry_out(journal, work)

    async def _resume(self, writer: Writer, history: ChatHistory) -> FunctionResult[Any]:
        turn = writer.found.turn
        assert turn is not None
        journal = self._keep(writer, turn)
        journal.check_caller(self._caller())
        terms = turn.terms
        if terms.offer is None:  # it was stored before turns kept their terms
            terms.offer, terms.budget = self._offer().names, self.settings.budget
        if self.budget:
            terms.budget = (terms.budget or Budget()).merged(self.budget)
        turn.refused = False
        whole = ChatHistory(messages=(*turn.instructions, *history))
        await self._recall_decisions(writer, whole)
        offer = resumed_offer(journal, self.kernel, self._offer())
        take_decisions(journal, self.decisions, whole, self.kernel, offer)
        return await self._carry_out(journal, self._conversation(journal, whole).run)

    async def _recall_decisions(self, writer: Writer, history: ChatHistory) -> None:
        """A decision on no waiting call may be a retry of one from an earlier turn."""
        waiting = self._journal.waiting if self._journal else {}
        if self.decisions.keys() - waiting.keys():
            history.decisions = tuple(d for turn in await writer.turns() for d in turn.decisions)

    async def _end_open_turn(self, writer: Writer, history: ChatHistory) -> ChatHistory:
        """Make way for a new message. Returns the history to which that is added.

        Calls that a crash left behind run only for the caller of the turn that made them.
        """
        turn = writer.found.turn
        assert turn is not None
        journal = self._keep(writer, turn)
        self._refuse_if_waiting(journal)
        whole = ChatHistory(messages=(*turn.instructions, *history))
        known = turn.terms.callers is not None
        if whole.unanswered_calls and known and journal.is_for(self._caller()):
            with contextlib.suppress(RunChanged, BudgetExceeded):
                await self._in_run(journal, self._conversation(journal, whole).finish_calls)
            if journal.waiting:
                await journal.close()
            self._refuse_if_waiting(journal)
        for call in whole.unanswered_calls:
            begun = journal.step(call_path(call), call.name).state in ("begun", "paused")
            whole.add(result := stopped_call(call, begun=begun))
            journal.say(result)
        await journal.end_turn(None)
        stored = ChatHistory(messages=writer.found.history)
        for message in writer.log:
            stored.add(message)
        refused = list(writer.found.refused)
        if turn.refused:
            refused.append(Turn(turn.start, len(stored)))
        return ChatHistory(messages=without_refused(stored, refused))

    def _refuse_if_waiting(self, journal: ThreadJournal) -> None:
        if waiting := [f"{call.name} ({call.id})" for call in journal.waiting_calls()]:
            raise HistoryError(
                f"In the thread '{self.thread}', these calls wait for a decision: "
                f"{', '.join(waiting)}. Give it to `resume`."
            )

    def _keep(self, writer: Writer, turn: OpenTurn) -> ThreadJournal:
        self._journal = ThreadJournal(writer, turn)
        self._journal.stopping, self._journal.outer = self._stopping, self.outer
        return self._journal

    def _caller(self) -> object:
        return Run(self.context, identify=self._identify).caller

    def _offer(self) -> Offer:
        behavior = self.settings.function_call_behavior
        assert behavior is not None
        return self.kernel.plugins.offer(behavior.functions, behavior.exclude)

    def _conversation(self, journal: ThreadJournal, history: ChatHistory) -> Conversation:
        return Conversation(
            self.kernel,
            self.kernel.services.get_model(self.settings),
            history,
            self.settings,
            output=self.output,
            emit=self._emit,
            outermost=not is_nested() or self.settings.on_approval == "pause",
            journal=journal,
            name=self.name,
            id=self.thread,
        )

    async def _carry_out(
        self, journal: ThreadJournal, work: Callable[[], Awaitable[FunctionResult[Any]]]
    ) -> FunctionResult[Any]:
        result: FunctionResult[Any] = await self._in_run(journal, work)
        if result.finish_reason == "approval":
            await journal.close()
        else:
            await journal.end_turn(result.finish_reason)
        return result

    async def _in_run(self, journal: ThreadJournal, work: Callable[[], Awaitable[Any]]) -> Any:
        """Do work under the turn's terms, and store what it leaves if it fails."""
        run = Run(self.context, journal.terms.budget, "root", journal=journal, record=journal.root)
        run.on_approval, run.approver = self.settings.on_approval, self.kernel.approver
        try:
            with run:
                result = await run.in_time(work())
        except (Exception, asyncio.CancelledError) as error:
            if journal.accepted:
                journal.turn.refused = is_refusal(error)
                journal.note_caller(self._caller())  # its functions may have changed the context
                # The next writer recovers what cannot be stored now, as it would after a crash.
                with contextlib.suppress(StorageError, HistoryError):
                    await journal.close()
            raise
        if result is not None:
            result.usage, result.requests = run.usage, run.requests
        return result

    async def _again(self, writer: Writer) -> FunctionResult[Any]:
        """`resume`, of a thread whose last turn is over."""
        history = writer.found.history
        if not history:
            raise NotFoundError(f"There is no thread '{self.thread}' to resume. `send` begins one.")
        turns = await writer.turns()
        known = {each.call.id for turn in turns for each in turn.decisions}
        for id in self.decisions:
            if id not in known and not history.has_call(id):
                raise HistoryError(f"The thread '{self.thread}' has no call with the id {id!r}.")
        if turns and turns[-1].end == len(history):
            return await self._stored_result(history, turns[-1])
        return await self._stored_result(history, Turn(0, len(history)), known=False)

    async def _stored_result(
        self, history: ChatHistory, turn: Turn, *, known: bool = True
    ) -> FunctionResult[Any]:
        if known and turn.finish_reason is None:
            raise HistoryError(
                f"That turn of the thread '{self.thread}' was cut short and has no answer. "
                "Send its message again, under a new id if it had one."
            )
        last = history[turn.end - 1]
        for message in history[turn.start : turn.end] if turn.stopped_at else ():
            if message.output and message.output.call_id == turn.stopped_at:
                last = message
        value: Any = last.text
        if self.output is not None:
            try:
                value = None if turn.finish_reason == "filter" else Output(self.output).read(value)
            except Mismatch as problem:
                said = f"The last answer in '{self.thread}' does not fit: {problem}"
                raise OutputError(said) from None
        if self._emit and last.role == "assistant":
            await self._emit([Chunk(last.text)])
        so_far = ChatHistory(messages=history[: turn.end])
        return FunctionResult(
            value,
            turn.usage,
            turn.finish_reason,
            choices=(last,),
            history=so_far,
            requests=turn.requests,
        )
