"""The keeper that commits a turn's journal to its thread."""

import asyncio

from kernlet import Message
from kernlet.assistants.stored import OpenTurn, Turn, step_rows
from kernlet.assistants.writer import Changes, Writer
from kernlet.contents import FinishReason
from kernlet.run.journal import Journal
from kernlet.run.records import Step


class ThreadJournal(Journal):
    """A commit writes only what has changed, and calls that commit at once share one.

    Attributes:
        accepted: Whether the loop has taken the turn up. Until then nothing is stored.
        closing: The last commit has begun, which a cancellation must not interrupt.
    """

    def __init__(self, writer: Writer, turn: OpenTurn) -> None:
        resumed = turn is writer.found.turn
        found = writer.found
        super().__init__(
            turn.terms, found.steps if resumed else (), found.charges if resumed else ()
        )
        self.turn, self.accepted, self.closing = turn, False, False
        self._writer = writer
        self._changed: dict[str, Step] = {}
        self._charges_stored = len(self.charges)
        self._edits = self._edits_stored = 0
        self._turn_stored = False
        self._one_commit = asyncio.Lock()
        self._failure: Exception | None = None
        self._protected: set[str] = set()
        self._none_protected = asyncio.Event()

    def write(self, step: Step) -> None:
        self.steps[step.path] = self._changed[step.path] = step
        self._edits += 1

    def say(self, message: Message) -> None:
        self._writer.log.append(message)
        self._edits += 1

    async def commit(self) -> None:
        self.accepted, needed = True, self._edits
        async with self._one_commit:
            if self._failure or needed > self._edits_stored:
                await self._store()

    async def close(self) -> None:
        """Store the turn as it stands, for a later `resume`."""
        self._turn_stored, self.closing = False, True
        async with self._one_commit:
            await self._store()

    async def end_turn(self, reason: FinishReason | None) -> None:
        turn, self.closing = self.turn, True
        ended = Turn(turn.start, self._writer.length, turn.message_id, turn.assistant, reason)
        ended.requests = [charge.request for charge in self.charges if charge.request]
        ended.decisions, ended.refused = self.decided_calls(), turn.refused
        ended.stopped_at = self.stopped_at
        async with self._one_commit:
            await self._store(ended)

    async def _store(self, ended: Turn | None = None) -> None:
        """After one failure every commit fails, so that the loop cannot take it for a call's."""
        if self._failure:
            raise self._failure
        self.note_time()
        edits, charges = self._edits, len(self.charges)
        changed, self._changed = self._changed, {}
        try:
            changes = Changes(len(self.waiting), turn=None if self._turn_stored else self.turn)
            if ended:
                changes = Changes(ended=(ended, self.terms.id))
            else:
                new = enumerate(self.charges[self._charges_stored :], self._charges_stored)
                changes.steps = step_rows(self.terms.id, changed.values(), new)
            await self._writer.commit(changes)
        except Exception as error:
            self._failure = error
            raise
        except asyncio.CancelledError:
            self._changed |= changed
            raise
        self._edits_stored, self._charges_stored, self._turn_stored = edits, charges, True

    def protect(self, step: Step) -> None:
        self._protected.add(step.path)
        self._none_protected.clear()

    def release(self, step: Step) -> None:
        self._protected.discard(step.path)
        if not self._protected:
            self._none_protected.set()

    async def calls_finished(self) -> None:
        """Return once no function that may change something is running."""
        if self._protected:
            await self._none_protected.wait()
