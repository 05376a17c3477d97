"""Notices a request that makes no progress.

aiohttp's read timeout sets a timer for every packet, and does not cover sending. Here progress
is a stored time, and one timer serves all of a loop's requests.
"""

import asyncio
import contextvars
import math

_LEAST_PAUSE = 0.02  # between two looks, so that many stalls at once are not each a look


class Watcher:
    """The watches of one event loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.watches: set[Watch] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._next = math.inf

    def look_by(self, time: float) -> None:
        if time < self._next:
            if self._timer:
                self._timer.cancel()
            # One hop, so that what came while the loop was busy is read first. And an empty
            # context, or the timer would keep one run's history alive.
            loop, context = self.loop, contextvars.Context()
            self._timer = loop.call_at(time, loop.call_soon, self._look, time, context=context)
            self._next = time

    def _look(self, time: float) -> None:
        """Only what came by `time` is sure to have been read, however late it is by now."""
        self._next = math.inf
        for watch in self.watches:
            if watch.due <= time:
                watch.trip()
        soonest = min((watch.due for watch in self.watches), default=math.inf)
        self.look_by(max(soonest, self.loop.time() + _LEAST_PAUSE))


class Watch:
    """Ends a `with` block in `TimeoutError` once `seconds` pass with no call of `progress`.

    It also does so once the block has taken `total` seconds, not counting its pauses.
    """

    def __init__(self, watcher: Watcher, seconds: float, total: float) -> None:
        task = asyncio.current_task(watcher.loop)
        assert task is not None
        self._watcher, self._seconds, self._task = watcher, seconds, task
        self._cancelling, self._tripped = task.cancelling(), False
        self._end = watcher.loop.time() + total
        self._paused_at: float | None = None
        self.due = math.inf
        self.out_of_time = False

    def progress(self) -> None:
        now = self._watcher.loop.time()
        if self._paused_at is not None:
            self._end += now - self._paused_at
            self._paused_at = None
        self.due = min(now + self._seconds, self._end)
        self._watcher.look_by(self.due)

    def pause(self) -> None:
        """Until the next progress, the wait is not the server's fault."""
        self.due, self._paused_at = math.inf, self._watcher.loop.time()

    def trip(self) -> None:
        self.out_of_time = self.due >= self._end
        self.due, self._tripped = math.inf, True
        self._task.cancel()

    def __enter__(self) -> "Watch":
        self._watcher.watches.add(self)
        self.progress()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._watcher.watches.discard(self)
        # If the caller has cancelled the task as well, that stands.
        alone = self._tripped and self._task.uncancel() <= self._cancelling
        if alone and kind is asyncio.CancelledError:
            raise TimeoutError
