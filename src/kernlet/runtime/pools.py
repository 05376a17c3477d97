"""A bounded pool of threads that outlives hung work.

The standard library's would run work after reporting that no thread could be started for it, and
would keep the process from ending while any work hangs.
"""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from kernlet.errors import FunctionError

T = TypeVar("T")

_IDLE_SECONDS = 60


@dataclass(eq=False, slots=True)
class _Job:
    work: Callable[[], Any]
    outcome: asyncio.Future[Any]

    def finish(self, value: Any, error: BaseException | None) -> None:
        """Tell the caller, from any thread."""
        with contextlib.suppress(RuntimeError):  # its loop has closed
            self.outcome.get_loop().call_soon_threadsafe(self._settle, value, error)

    def _settle(self, value: Any, error: BaseException | None) -> None:
        if self.outcome.done():
            return
        if error is None:
            self.outcome.set_result(value)
        else:
            self.outcome.set_exception(error)


class ThreadPool:
    """Runs work on at most `size` threads, in the order in which it came.

    Work whose caller leaves before it has begun never runs.

    Args:
        may_hang: The work is a user's. If every thread is held by work whose caller has left,
            nothing says that one will ever be free, so more is refused.
    """

    def __init__(self, size: int, name: str, *, may_hang: bool = False) -> None:
        self._size, self._name, self._may_hang = size, name, may_hang
        # Nothing waits while it holds this, so it is safe under gevent, patched or not.
        self._lock = threading.Lock()
        self._waiting: OrderedDict[_Job, None] = OrderedDict()
        self._running: set[_Job] = set()
        self._abandoned: set[_Job] = set()
        self._sleepers: list[threading.Lock] = []
        self._threads = 0

    @property
    def busy(self) -> bool:
        return bool(self._running)

    async def run(self, work: Callable[[], T]) -> T:
        job = _Job(work, asyncio.get_running_loop().create_future())
        try:
            self._submit(job)
            value: T = await job.outcome
            return value
        except asyncio.CancelledError:
            self._abandon(job)
            raise

    def _submit(self, job: _Job) -> None:
        with self._lock:
            self._waiting[job] = None
            if self._sleepers:
                self._sleepers.pop().release()
                return
            if self._threads >= self._size:
                self._refuse_if_stuck()
                return
            self._threads += 1
        try:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        except RuntimeError:  # the system allows no more, so it waits for one that there is
            with self._lock:
                self._threads -= 1
                self._refuse_if_stuck()

    def _abandon(self, job: _Job) -> None:
        with self._lock:
            self._waiting.pop(job, None)
            if self._may_hang and job in self._running:
                self._abandoned.add(job)
                if self._threads >= self._size:
                    self._refuse_if_stuck()

    def _refuse_if_stuck(self) -> None:
        if len(self._abandoned) < self._threads:
            return
        cause = f"all {self._threads} are held by functions that timed out or were cancelled"
        if not self._threads:
            cause = "the system would not start one"
        for job in self._waiting:
            job.finish(None, FunctionError(f"It did not run, since no thread is free: {cause}."))
        self._waiting.clear()

    def _serve(self) -> None:
        alarm = threading.Lock()
        alarm.acquire()
        while self._run_next(alarm):
            pass

    def _run_next(self, alarm: threading.Lock) -> bool:
        """Run a job, or sleep until there is one. Returns false when this thread is to end."""
        with self._lock:
            job = next(iter(self._waiting), None)
            if job is None:
                self._sleepers.append(alarm)
            else:
                del self._waiting[job]
                self._running.add(job)
        if job is None:
            return self._sleep(alarm)
        value = None
        error: BaseException | None = None
        try:
            if not job.outcome.cancelled():
                value = job.work()
        except StopIteration as stop:  # a future cannot hold it, and would never finish
            error = RuntimeError("The function raised StopIteration.")
            error.__cause__ = stop
        except BaseException as raised:
            error = raised
        with self._lock:
            self._running.remove(job)
            self._abandoned.discard(job)
        job.finish(value, error)
        return True

    def _sleep(self, alarm: threading.Lock) -> bool:
        if alarm.acquire(timeout=_IDLE_SECONDS):
            return True
        with self._lock:
            if alarm in self._sleepers:
                self._sleepers.remove(alarm)
                self._threads -= 1
                return False
        return alarm.acquire()  # it was woken just as its time ran out
