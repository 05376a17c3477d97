"""The two bridges between synchronous code and the event loop."""

import asyncio
import atexit
import contextlib
import contextvars
import functools
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from kernlet.errors import ConfigurationError

T = TypeVar("T")

_GRACE_SECONDS = 5


class _Threads:
    """Made anew in a forked child, which has none of its parent's threads."""

    def __init__(self) -> None:
        # No cap: with one, functions that wait on nested calls could hold every thread.
        self.pool = ThreadPoolExecutor(sys.maxsize, thread_name_prefix="kernlet")
        self.busy: set[int] = set()
        self.thread: threading.Thread | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                self.thread = threading.Thread(
                    target=_serve, args=[self._loop], name="kernlet-loop", daemon=True
                )
                self.thread.start()
            return self._loop

    def shut_down(self) -> None:
        if self._loop is not None:  # closing its generators closes its HTTP pool
            closing = asyncio.run_coroutine_threadsafe(self._loop.shutdown_asyncgens(), self._loop)
            with contextlib.suppress(TimeoutError):
                closing.result(_GRACE_SECONDS)


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        # These end `run_forever` when a task raises them. The task has them, for its caller.
        with contextlib.suppress(SystemExit, KeyboardInterrupt):
            loop.run_forever()


_threads = _Threads()
_inherited: list[_Threads] = []


def _after_fork() -> None:
    global _threads
    _inherited.append(_threads)  # collecting the old loop would close the parent's sockets
    _threads = _Threads()


atexit.register(lambda: _threads.shut_down())
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Awaitable[T]:
    """Run blocking code off the event loop, with the caller's context variables."""
    call = functools.partial(contextvars.copy_context().run, _guarded, function, args, kwargs)
    return asyncio.get_running_loop().run_in_executor(_threads.pool, call)


def _guarded(function: Callable[..., T], args: Any, kwargs: Any) -> T:
    busy = _threads.busy
    busy.add(threading.get_ident())
    try:
        return function(*args, **kwargs)
    except StopIteration as error:  # a future cannot hold it, and would never finish
        raise RuntimeError("The function raised StopIteration.") from error
    finally:
        busy.discard(threading.get_ident())


def any_busy() -> bool:
    """Whether blocking code is still running. The interpreter waits for it before it exits."""
    return bool(_threads.busy)


def run_sync(awaitable: Awaitable[T]) -> T:
    """Wait for a coroutine from synchronous code, also where a loop is running, as in Jupyter.

    It runs on one background loop, with the caller's context variables. Ctrl-C cancels it.
    """
    if threading.current_thread() is _threads.thread:
        if asyncio.iscoroutine(awaitable):
            awaitable.close()
        raise ConfigurationError(
            "run_sync and plain `for` would block the loop that they wait for. "
            "In an async or inline function, use `await` and `async for`."
        )
    loop = _threads.loop()
    outcome: Future[T] = Future()
    tasks: list[asyncio.Task[None]] = []

    async def wait() -> None:
        try:
            outcome.set_result(await awaitable)
        except BaseException as error:  # even SystemExit is the caller's, and must spare the loop
            outcome.set_exception(error)

    loop.call_soon_threadsafe(lambda: tasks.append(loop.create_task(wait())))
    try:
        return outcome.result()
    finally:
        if not outcome.done():
            # Two hops, so that the task has started and can clean up after itself.
            loop.call_soon_threadsafe(loop.call_soon, lambda: tasks[0].cancel())
            with contextlib.suppress(TimeoutError):
                outcome.exception(_GRACE_SECONDS)
