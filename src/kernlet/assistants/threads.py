"""Stored conversations, and the lock that gives each one writer at a time."""

from __future__ import annotations

import asyncio
import builtins
import contextlib
import secrets
import time
import weakref
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from kernlet import ChatHistory, ConfigurationError, FunctionCall, Message, NotFoundError
from kernlet.assistants.stored import SCHEMA, Turn, encode_messages, encode_turn, load
from kernlet.storage import DEFAULT_STORE, Location, StorageError, open_database
from kernlet.storage.columns import stored_name, unescape
from kernlet.storage.database import Database, Each, Steps

DEFAULT_WAIT = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.2


class ThreadBusy(StorageError):
    """Another writer had the thread for as long as this one would wait. Nothing was changed."""


class ThreadLost(StorageError):
    """Another writer took the thread over while this one was cut off from the store."""


@dataclass(frozen=True)
class ThreadInfo:
    name: str
    length: int
    updated: datetime


@dataclass(frozen=True)
class Thread:
    """A thread as it was last committed.

    Attributes:
        history: All that was said, without the instructions.
        approvals: The calls that wait for a decision.
        unfinished: Whether the last turn is still running, is paused, or was cut short.
    """

    name: str
    history: ChatHistory
    approvals: list[FunctionCall]
    unfinished: bool


def approvals_of(history: ChatHistory, turn: Turn | None) -> list[FunctionCall]:
    return [call for call in history.pending_calls if turn and turn.calls[call.id].waiting]


class Writer:
    """The holder of a thread's lock. Every write checks that it still is."""

    def __init__(self, database: Database, name: str) -> None:
        self._database, self.name = database, name
        self._key = stored_name(name, "A thread's name")
        self.token = secrets.randbits(63)
        self._revision = self._length = 0
        self.history = ChatHistory()  # as it was when the thread was taken
        self.turn: Turn | None = None

    async def claim(self) -> bool:
        """Take the thread and read it, unless a writer that is still alive has it."""

        def steps() -> Steps[tuple[ChatHistory, Turn | None] | None]:
            # The update changes nothing, but makes other claims wait.
            yield (
                "INSERT INTO kernlet_threads VALUES ($1, $2, 0, 0, 0, 'null') "
                "ON CONFLICT (name) DO UPDATE SET writer = kernlet_threads.writer",
                *(self._key, self.token),
            )
            ((holder,),) = yield "SELECT writer FROM kernlet_threads WHERE name = $1", self._key
            if holder != self.token and (yield from self._database.is_present(holder)):
                return None
            claim = "UPDATE kernlet_threads SET writer = $2, revision = 0 WHERE name = $1"
            yield claim, self._key, self.token
            return (yield from load(self._key))

        if found := await self._database.write(SCHEMA, steps):
            self.history, self.turn = found
            self._length = len(self.history)
        return found is not None

    async def commit(self, log: Sequence[Message], turn: Turn | None) -> None:
        """Store the turn's state with `log`, which is all that this writer has added so far.

        A cancelled commit may still land. The next one covers it, and is never undone by it.
        """
        known = self._length - len(self.history)
        self._revision += 1
        revision, length = self._revision, len(self.history) + len(log)
        rows = [(self._key, *row) for row in enumerate(encode_messages(log[known:]), self._length)]
        state = encode_turn(turn)

        def steps() -> Steps[None]:
            yield (
                "UPDATE kernlet_threads SET revision = $3, length = $4, updated = $5, turn = $6 "
                "WHERE name = $1 AND writer = $2 AND revision < $3",
                *(self._key, self.token, revision, length, time.time(), state),
            )
            yield from self._check()
            yield Each(
                "INSERT INTO kernlet_messages VALUES ($1, $2, $3) ON CONFLICT DO NOTHING", rows
            )

        await self._database.renew_presence()
        await self._database.write(SCHEMA, steps)
        self._length = length

    def _check(self) -> Steps[None]:
        mine = "SELECT 1 FROM kernlet_threads WHERE name = $1 AND writer = $2"
        if not (yield mine, self._key, self.token):
            raise ThreadLost(
                f"Another writer has taken over the thread '{self.name}'. "
                "Read the thread to see what was stored."
            )

    async def delete(self) -> None:
        def steps() -> Steps[None]:
            yield (
                "DELETE FROM kernlet_threads WHERE name = $1 AND writer = $2",
                self._key,
                self.token,
            )
            if (yield "SELECT 1 FROM kernlet_threads WHERE name = $1", self._key):
                yield from self._check()
            yield "DELETE FROM kernlet_messages WHERE thread = $1", self._key

        await self._database.write(SCHEMA, steps)


class Threads:
    """The threads of a store. Reading one never waits for its writer.

    Args:
        wait: Seconds that a writer waits for another before it raises `ThreadBusy`.
    """

    def __init__(self, store: Location = DEFAULT_STORE, *, wait: float = DEFAULT_WAIT) -> None:
        if not (isinstance(wait, int | float) and wait >= 0):
            raise ConfigurationError(f"`wait` is a number of seconds, not {wait!r}.")
        self._database, self._wait = open_database(store), wait
        self._queues = weakref.WeakValueDictionary[object, asyncio.Lock]()

    async def list(self) -> builtins.list[ThreadInfo]:
        """The latest first."""

        def steps() -> Steps[builtins.list[ThreadInfo]]:
            rows = yield (
                "SELECT name, length, updated FROM kernlet_threads WHERE length > 0 "
                "ORDER BY updated DESC, name",
            )
            return [ThreadInfo(unescape(n), k, datetime.fromtimestamp(t, UTC)) for n, k, t in rows]

        return await self._database.read(SCHEMA, steps)

    async def get(self, name: str) -> Thread | None:
        key = stored_name(name, "A thread's name")
        history, turn = await self._database.read(SCHEMA, lambda: load(key))
        return Thread(name, history, approvals_of(history, turn), bool(turn)) if history else None

    async def read(self, name: str) -> Thread:
        """`get`, for a thread that must exist."""
        if (thread := await self.get(name)) is None:
            raise NotFoundError(
                f"There is no thread '{name}' in {self._database.label}. `send` begins one."
            )
        return thread

    async def delete(self, name: str) -> bool:
        """Remove a thread once its writer has finished. Returns whether there was one."""
        async with self.lock(name) as writer:
            await writer.delete()
            return bool(writer.history)

    @contextlib.asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[Writer]:
        """Hold a thread. The lock ends with the block, or with the process."""
        writer, loop = Writer(self._database, name), asyncio.get_running_loop()
        deadline, pause = loop.time() + self._wait, _FIRST_PAUSE
        busy = (
            f"Another writer still has the thread '{name}' after {self._wait:g} s. "
            "Try again later, or give a longer `wait=`."
        )
        # The store's lock would do, but this one serves a loop's writers in their order.
        queue = self._queues.setdefault((loop, name), asyncio.Lock())
        try:
            async with asyncio.timeout_at(deadline):
                await queue.acquire()
        except TimeoutError:
            raise ThreadBusy(busy) from None
        try:
            async with self._database.presence(writer.token):
                while not await writer.claim():
                    if loop.time() >= deadline:
                        raise ThreadBusy(busy)
                    await asyncio.sleep(pause)
                    pause = min(pause * 2, _LONGEST_PAUSE)
                yield writer
        finally:
            queue.release()
