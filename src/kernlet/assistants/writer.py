"""The one writer of a thread."""

import secrets
import time
from dataclasses import dataclass, field

from kernlet import Message
from kernlet.assistants.stored import (
    PUT_STEP,
    SCHEMA,
    OpenTurn,
    Stored,
    Turn,
    encode_messages,
    load,
    load_turns,
)
from kernlet.run.records import encode
from kernlet.storage import StorageError
from kernlet.storage.columns import escape, stored_name
from kernlet.storage.database import Database, Each, Steps

_PUT_MESSAGE = "INSERT INTO kernlet_messages VALUES ($1, $2, $3) ON CONFLICT DO NOTHING"
_DROP_STEPS = "DELETE FROM kernlet_steps WHERE run = $1"


class ThreadLost(StorageError):
    """Another writer took the thread over while this one was cut off from the store."""


@dataclass
class Changes:
    """What a commit stores, besides the new messages.

    Attributes:
        waiting: How many calls now wait for a decision.
        turn: The open turn, if that is new or has changed.
        ended: The turn that is now over, with the id of its run.
    """

    waiting: int = 0
    steps: list[tuple[str, str, str]] = field(default_factory=list)
    turn: OpenTurn | None = None
    ended: tuple[Turn, str] | None = None


class Writer:
    """The holder of a thread's lock. Every write checks that it still is.

    Attributes:
        found: The thread as it was when it was taken.
        log: The messages that have been added since.
    """

    def __init__(self, database: Database, name: str) -> None:
        self._database, self.name = database, name
        self._key = stored_name(name, "A thread's name")
        self.token = secrets.randbits(63)
        self._revision = self._stored = 0
        self.found = Stored()
        self.log: list[Message] = []

    @property
    def length(self) -> int:
        return len(self.found.history) + len(self.log)

    async def claim(self) -> bool:
        """Take the thread and read it, unless a writer that is still alive has it."""

        def steps() -> Steps[Stored | None]:
            # The update changes nothing, but makes other claims wait.
            yield (
                "INSERT INTO kernlet_threads VALUES ($1, $2, 0, 0, 0, 'null', 0) "
                "ON CONFLICT (name) DO UPDATE SET writer = kernlet_threads.writer",
                *(self._key, self.token),
            )
            ((holder,),) = yield "SELECT writer FROM kernlet_threads WHERE name = $1", self._key
            if holder != self.token and (yield from self._database.is_present(holder)):
                return None
            claim = "UPDATE kernlet_threads SET writer = $2, revision = 0 WHERE name = $1"
            yield claim, self._key, self.token
            return (yield from load(self._key))

        found = await self._database.write(SCHEMA, steps)
        if found is not None:
            self.found = found
        return found is not None

    async def turns(self, *, message_id: str | None = None) -> list[Turn]:
        """The finished turns, or only the one that began with this message."""
        if message_id is None:
            return await self._database.read(SCHEMA, lambda: load_turns(self._key))
        only = "AND message_id = $2", escape(message_id)
        return await self._database.read(SCHEMA, lambda: load_turns(self._key, *only))

    async def commit(self, changes: Changes) -> None:
        """A cancelled commit may still land. The next one covers it, and is never undone by it."""
        logged, first = len(self.log), len(self.found.history) + self._stored
        new = enumerate(encode_messages(self.log[self._stored :]), first)
        messages = [(self._key, position, text) for position, text in new]
        head = encode(changes.turn).decode() if changes.turn else None
        turn_row = None
        if changes.ended:
            turn, head = changes.ended[0], "null"
            id = None if turn.message_id is None else escape(turn.message_id)
            turn_row = self._key, turn.start, id, int(turn.refused), encode(turn).decode()
        self._revision += 1
        revision, length = self._revision, self.length

        def steps() -> Steps[None]:
            if not (yield from self._advance(revision, length, changes.waiting, head)):
                return
            if messages:
                yield Each(_PUT_MESSAGE, messages)
            if changes.ended and turn_row:
                yield _DROP_STEPS, changes.ended[1]
                insert = "INSERT INTO kernlet_turns VALUES ($1, $2, $3, $4, $5)"
                yield f"{insert} ON CONFLICT DO NOTHING", *turn_row
            elif changes.steps:
                yield Each(PUT_STEP, changes.steps)

        await self._database.renew_presence()
        await self._database.write(SCHEMA, steps)
        self._stored = logged

    def _advance(self, revision: int, length: int, waiting: int, head: str | None) -> Steps[bool]:
        """Move the thread to this revision. Returns false if a later one has overtaken it."""
        yield (
            "UPDATE kernlet_threads SET revision = $3, length = $4, updated = $5, waiting = $6, "
            "turn = COALESCE($7, turn) WHERE name = $1 AND writer = $2 AND revision < $3",
            *(self._key, self.token, revision, length, time.time(), waiting, head),
        )
        return (yield from self._check()) == revision

    def _check(self) -> Steps[int]:
        mine = "SELECT revision FROM kernlet_threads WHERE name = $1 AND writer = $2"
        if not (rows := (yield mine, self._key, self.token)):
            raise ThreadLost(
                f"Another writer has taken over the thread '{self.name}'. "
                "Read the thread to see what was stored."
            )
        return int(rows[0][0])

    async def keep_first(self, count: int) -> None:
        """Remove all but the first messages, and the turns that the others were in."""
        # Results may be stored in another order than the history has them, so all are rewritten.
        kept = enumerate(encode_messages(self.found.history[:count]))
        messages = [(self._key, position, text) for position, text in kept]
        self._revision += 1

        def steps() -> Steps[None]:
            yield from self._advance(self._revision, count, 0, "null")
            yield from self._remove_from(count)
            yield Each(_PUT_MESSAGE, messages)

        await self._database.write(SCHEMA, steps)

    async def delete(self) -> None:
        def steps() -> Steps[None]:
            yield (
                "DELETE FROM kernlet_threads WHERE name = $1 AND writer = $2",
                self._key,
                self.token,
            )
            if (yield "SELECT 1 FROM kernlet_threads WHERE name = $1", self._key):
                yield from self._check()
            yield from self._remove_from(0)

        await self._database.write(SCHEMA, steps)

    def _remove_from(self, start: int) -> Steps[None]:
        yield "DELETE FROM kernlet_messages WHERE thread = $1", self._key
        yield "DELETE FROM kernlet_turns WHERE thread = $1 AND start >= $2", self._key, start
        if self.found.turn:
            yield _DROP_STEPS, self.found.turn.terms.id
