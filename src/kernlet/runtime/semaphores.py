"""A semaphore that tasks on different event loops and threads can share."""

import asyncio
import threading
from collections import deque
from concurrent.futures import Future


class SharedSemaphore:
    """Lets `width` tasks in at a time, first come, first served. Use it with `async with`."""

    def __init__(self, width: int) -> None:
        self._free = width
        self._waiting: deque[Future[None]] = deque()
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        with self._lock:
            if self._free:
                self._free -= 1
                return
            turn: Future[None] = Future()
            self._waiting.append(turn)
        try:
            await asyncio.wrap_future(turn)
        except asyncio.CancelledError:
            if not turn.cancel():  # it had just been let in
                self._leave()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._leave()

    def _leave(self) -> None:
        with self._lock:
            while self._waiting:
                turn = self._waiting.popleft()
                if turn.set_running_or_notify_cancel():
                    turn.set_result(None)
                    return
            self._free += 1
