"""Writes a run into its history so that the history can be sent at every `await`.

A result is written for each call before any of them starts, and rewritten as things happen. So a
cancelled run has nothing to clean up.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

from kernlet.contents import ChatHistory, FunctionCall, FunctionOutput, Message
from kernlet.errors import HistoryError
from kernlet.runtime.streams import abandoned_tasks

NOT_RUN = "Error: the run stopped before this call began. It did not run."
UNKNOWN = "Error: the run stopped after this call began; outcome unknown."

_writers: dict[int, "Ledger"] = {}


class Ledger:
    """Holds a history for one run. Use it with `with`."""

    __slots__ = ("_entries", "_task", "history")

    def __init__(self, history: ChatHistory) -> None:
        self.history = history
        self._entries: dict[str, tuple[Message, int]] = {}
        self._task: asyncio.Task[Any] | None = asyncio.current_task()

    def __enter__(self) -> "Ledger":
        writer = _writers.setdefault(id(self.history), self)
        if writer is not self:
            # A stream that was just left has been told to stop, but has not had its turn yet.
            if writer._task not in abandoned_tasks:
                raise HistoryError(
                    "Another run is using this history. Wait for it, or pass history.copy()."
                )
            _writers[id(self.history)] = self
        return self

    def __exit__(self, *_: object) -> None:
        if _writers.get(id(self.history)) is self:
            del _writers[id(self.history)]

    def open(self, calls: Sequence[FunctionCall]) -> None:
        """Answer pending calls as not run, until they are."""
        self._entries = {}
        for call in calls:
            message = _note(call, NOT_RUN)
            self._entries[call.id] = message, self.history._answer(message)

    def begin(self, call: FunctionCall) -> None:
        self.write(call, _note(call, UNKNOWN))

    def write(self, call: FunctionCall, message: Message) -> None:
        old, index = self._entries[call.id]
        self.history._replace(old, message, index)
        self._entries[call.id] = message, index

    def leave(self, calls: Sequence[FunctionCall]) -> None:
        """Make calls pending again, for the caller to settle."""
        self.history._withdraw(self._entries[call.id][0] for call in calls)


def _note(call: FunctionCall, text: str) -> Message:
    return Message("tool", (FunctionOutput(call.id, call.name, text, True),))
