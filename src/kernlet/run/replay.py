"""Matches the steps that a function takes, when it is run again, with those that were recorded.

Steps that run side by side end in any order, so the order in which the next ones begin may differ
in a replay. A step is therefore known by its name and arguments, and not by its position.
"""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterator
from urllib.parse import quote

from kernlet.errors import RunChanged
from kernlet.run.records import Step

# A task that has been woken may take a few turns of the event loop to reach its next step.
_QUIET_TURNS = 20


def child_path(parent: str, name: str) -> str:
    plain = name.replace("_", "").replace(".", "").isalnum() and name.isascii()
    return f"{parent}/{name if plain else quote(name, safe='', errors='backslashreplace')}"


class Siblings:
    """The steps of one function.

    Attributes:
        paused: One of them has paused, so no new one may begin, whatever the function does about
            the exception.
    """

    def __init__(self, path: str, recorded: dict[str, Step]) -> None:
        self.paused = self._pausing = False
        self._path, self._unclaimed = path, recorded
        self._seen: Counter[str] = Counter()
        self._working = self._moves = 0
        self._moved = asyncio.Event()

    async def claim(self, name: str, arguments: str) -> tuple[Step, bool]:
        """The record of the next step with this name and fingerprint, and whether it is new."""
        stem = f"{child_path(self._path, name)}#{arguments[:12]}"
        self._seen[stem] += 1
        path = f"{stem}.{self._seen[stem]}"
        if recorded := self._unclaimed.pop(path, None):
            self._move()
            if not self._unclaimed:
                self._moved.set()
            return recorded, False
        if self._unclaimed:
            # They were reached without this step's result, so unchanged code reaches them again.
            await self.settle(until=lambda: not self._unclaimed)
        for missed in self._unclaimed.values():
            now = "has other arguments" if missed.name == name else f"is {name}"
            raise RunChanged(
                f"The run's record has a step {missed.name} at {missed.path}, but the step that "
                f"is taken there now {now}. Resume it with the code that it began with."
            )
        return Step(path, name), True

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        self._working += 1
        self._move()
        try:
            yield
        finally:
            self._working -= 1
            self._move()

    def _move(self) -> None:
        self._moves += 1
        if not self._working:
            self._moved.set()

    async def finish(self) -> None:
        """The function has ended. Steps that it left running are seen to their end."""
        if self._working or self._pausing:
            await self.settle()
        self.paused = self._pausing

    async def pause(self) -> None:
        """One step has paused. The others get as far as they can first."""
        self._pausing = True
        await self.settle()
        self.paused = True

    async def settle(self, until: Callable[[], bool] = lambda: False) -> None:
        """Wait until no step is at work, and the function has stopped beginning new ones."""
        quiet = 0
        while quiet < _QUIET_TURNS and not until():
            moves = self._moves
            if self._working:
                self._moved.clear()
                await self._moved.wait()
            else:
                await asyncio.sleep(0)
            quiet = quiet + 1 if moves == self._moves else 0
