"""Stored conversations, and the lock that gives each one writer at a time."""

from __future__ import annotations

import asyncio
import builtins
import contextlib
import weakref
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from kernlet import (
    ArgumentError,
    ChatHistory,
    ConfigurationError,
    FunctionCall,
    Message,
    NotFoundError,
)
from kernlet.assistants.stored import SCHEMA, Stored, Turn, last_turn_start, load, load_turns
from kernlet.assistants.writer import Writer
from kernlet.calling.resumption import call_path
from kernlet.contents import DecidedCall
from kernlet.options import whole_number
from kernlet.storage import DEFAULT_STORE, Location, StorageError, open_database
from kernlet.storage.columns import escape, stored_name, unescape
from kernlet.storage.database import Steps

DEFAULT_WAIT = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.2


class ThreadBusy(StorageError):
    """Another writer had the thread for as long as this one would wait. Nothing was changed."""


@dataclass(frozen=True)
class ThreadInfo:
    """A thread in a list.

    Attributes:
        waiting: How many of its calls wait for a decision.
        cursor: Pass it to `Threads.list` as `after`, for the threads that follow this one.
    """

    name: str
    length: int
    updated: datetime
    waiting: int = 0
    cursor: str = field(default="", repr=False, compare=False)


@dataclass(frozen=True)
class Thread:
    """A thread as it was last committed.

    Attributes:
        history: All that was said, without the instructions.
        approvals: The calls that wait for a decision.
        unfinished: Whether the last turn is still running, is paused, or was cut short.
        turns: The turns that are over, with how each ended and what it used.
        decisions: Each call that was approved or refused, with who decided and when.
    """

    name: str
    history: ChatHistory
    approvals: list[FunctionCall]
    unfinished: bool
    turns: list[Turn]
    decisions: list[DecidedCall]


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

    async def list(
        self, *, limit: int | None = None, after: str | None = None, waiting: bool = False
    ) -> builtins.list[ThreadInfo]:
        """The latest first.

        Args:
            limit: The most to give.
            after: The `cursor` of the last thread on the page before.
            waiting: Give only those in which a call waits for a decision.
        """
        query = "SELECT name, length, updated, waiting FROM kernlet_threads WHERE length > 0"
        values: tuple[object, ...] = ()
        if waiting:
            query += " AND waiting > 0"
        if after is not None:
            query += " AND updated <= $1 AND (updated < $1 OR name > $2)"
            values = _read_cursor(after)
        query += " ORDER BY updated DESC, name"
        if limit is not None:
            query += f" LIMIT {min(whole_number('limit', limit), 2**31)}"

        def steps() -> Steps[builtins.list[ThreadInfo]]:
            rows = yield query, *values
            return [_info(*row) for row in rows]

        return await self._database.read(SCHEMA, steps)

    async def get(self, name: str) -> Thread | None:
        """The thread, or `None` if there is none of that name."""
        key = stored_name(name, "A thread's name")

        def steps() -> Steps[tuple[Stored, builtins.list[Turn]]]:
            return (yield from load(key)), (yield from load_turns(key))

        stored, turns = await self._database.read(SCHEMA, steps)
        if not stored.history:
            return None
        history, journal = stored.history, stored.journal()
        decided = [each for turn in turns for each in turn.decisions] + journal.decided_calls()
        history.decisions = tuple(decided)
        waiting = journal.waiting_by_call()
        approvals = [
            c for call in history.unanswered_calls for c in waiting.get(call_path(call), ())
        ]
        return Thread(name, history, approvals, stored.turn is not None, turns, decided)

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
            return bool(writer.found.history)

    async def undo(self, name: str) -> builtins.list[Message]:
        """Take back the last turn, finished or not, and return its messages.

        What its functions did is not undone. Its calls that wait can no longer be approved.
        """
        async with self.lock(name) as writer:
            history, turn = writer.found.history, writer.found.turn
            if not history:
                raise NotFoundError(f"There is no thread '{name}' in {self._database.label}.")
            start = turn.start if turn else last_turn_start(history)
            await writer.keep_first(start)
            return history[start:]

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


def _info(key: str, length: int, updated: float, waiting: int) -> ThreadInfo:
    time = datetime.fromtimestamp(updated, UTC)
    return ThreadInfo(unescape(key), length, time, waiting, f"{updated!r} {key}")


def _read_cursor(cursor: str) -> tuple[float, str]:
    try:
        updated, key = cursor.split(" ", 1)
        return float(updated), escape(unescape(key))
    except (AttributeError, ValueError):
        raise ArgumentError(f"`after` is a thread's `cursor`, not {cursor!r:.60}.") from None
