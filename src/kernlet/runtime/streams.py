"""Turns a run that pushes chunks into something that `async for` and `for` can read."""

from __future__ import annotations

import asyncio
import contextlib
import weakref
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Generic, Self, TypeVar

from kernlet.contents import Chunk, Emit, FunctionResult
from kernlet.errors import KernelError
from kernlet.runtime.threads import run_sync

T = TypeVar("T")
Work = Callable[[Emit], Coroutine[Any, Any, FunctionResult[T]]]

# Cancelling from another thread takes a moment, but the reader may go on at once.
abandoned_tasks: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()


class _Pump(Generic[T]):
    """The run's task and the reader take turns, so the run is never ahead of what was read.

    It holds no reference to its `Stream`, which can therefore notice being dropped.
    """

    def __init__(self, work: Work[T]) -> None:
        self.chunks: deque[Chunk] = deque()
        self.task: asyncio.Task[FunctionResult[T]] | None = None
        self.abandoned = False
        self._work = work
        self._reader: asyncio.Future[None] | None = None
        self._writers: list[asyncio.Future[None]] = []

    async def _emit(self, chunks: list[Chunk]) -> None:
        if self.abandoned:  # something swallowed the cancellation, and nobody will read again
            raise asyncio.CancelledError
        self.chunks.extend(chunks)
        taken = asyncio.get_running_loop().create_future()
        self._writers.append(taken)
        self._wake()
        await taken

    def _wake(self, ended: asyncio.Task[Any] | None = None) -> None:
        if ended is not None and not ended.cancelled():
            ended.exception()  # the reader may have left, and then nobody is to be told
        if self._reader is not None and not self._reader.done():
            self._reader.set_result(None)

    async def fill(self) -> bool:
        """Let the run go on until it has more chunks. False once it has ended well."""
        if self.abandoned:
            raise KernelError("This stream was left before its end, which cancelled its run.")
        if self._reader is not None:
            raise KernelError("A stream can have only one reader at a time.")
        loop = asyncio.get_running_loop()
        if self.task is None:
            self.task = loop.create_task(self._work(self._emit))
            self.task.add_done_callback(self._wake)
        while not self.chunks:
            if self.task.done():
                if self.abandoned:
                    return await self.fill()
                self.task.result()
                return False
            writers, self._writers = self._writers, []
            for taken in writers:
                if not taken.done():
                    taken.set_result(None)
            self._reader = loop.create_future()
            try:
                await self._reader
            except asyncio.CancelledError:
                await self.close()
                raise
            finally:
                self._reader = None
        return True

    def cancel(self) -> None:
        """Stop the run, from any thread, without waiting for it."""
        task = self.task
        if self.abandoned or (task is not None and task.done() and not self.chunks):
            return
        self.abandoned = True
        self.chunks.clear()
        if task is not None:
            abandoned_tasks.add(task)
            if _running_loop() is task.get_loop():
                task.cancel()
            else:
                with contextlib.suppress(RuntimeError):  # its loop has closed
                    task.get_loop().call_soon_threadsafe(task.cancel)

    async def close(self) -> None:
        self.cancel()
        if self.task is not None and not self.task.done():
            await asyncio.wait([self.task])


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class _Reader(Generic[T]):
    """Cancels the run when it is dropped. That is how `break` is noticed at once."""

    def __init__(self, pump: _Pump[T], keep: object = None) -> None:
        self._pump, self._chunks, self._keep = pump, pump.chunks, keep

    def __aiter__(self) -> AsyncIterator[Chunk]:
        return self

    async def __anext__(self) -> Chunk:
        if self._chunks or await self._pump.fill():
            return self._chunks.popleft()
        raise StopAsyncIteration

    def __del__(self) -> None:
        self._pump.cancel()


class Stream(_Reader[T]):
    """A run's chunks, for `async for` or plain `for`. It starts when it is first read.

    Leaving the loop or the `with` block, or dropping the stream, cancels the run.
    """

    def __init__(self, work: Work[T]) -> None:
        super().__init__(_Pump(work))

    @property
    def result(self) -> FunctionResult[T]:
        """The run's result, once the stream has been read to its end."""
        task = self._pump.task
        if task is None or not task.done() or task.cancelled():
            raise KernelError("A stream has a result only after it has been read to its end.")
        return task.result()

    def __aiter__(self) -> AsyncIterator[Chunk]:
        return _Reader(self._pump, keep=self)

    def __iter__(self) -> Iterator[Chunk]:
        try:
            while len(self._chunks) > 0 or run_sync(self._pump.fill()):
                yield self._chunks.popleft()
        finally:
            # The collector may end a generator on any thread, so this one must not wait.
            self._pump.cancel()

    async def aclose(self) -> None:
        """Cancel the run if it is still going, and wait until it has stopped."""
        await self._pump.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        run_sync(self.aclose())
