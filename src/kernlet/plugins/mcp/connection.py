"""Keeps an MCP client open, for callers on any thread and event loop.

The SDK's client must be closed by the task that opened it. So one task owns it, on a loop of its
own, which also outlives each `asyncio.run` of the caller.
"""

import asyncio
import atexit
import contextlib
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any

import anyio
from mcp import Client, types

from kernlet.errors import FunctionError
from kernlet.runtime.threads import in_thread

_MAX_PAGES = 1000
_CLOSING_SECONDS = 15  # more than the SDK takes to ask, terminate and kill a server

_open: set["Connection"] = set()


@atexit.register
def close_all() -> None:
    connections = list(_open)
    for connection in connections:
        connection.stop()
    for connection in connections:
        connection.close()


class Connection:
    client: Client
    tools: list[types.Tool]

    def __init__(self, connect: Callable[[], AbstractAsyncContextManager[Client]]) -> None:
        self._connect = connect
        self._ready: Future[asyncio.AbstractEventLoop] = Future()
        self._ready.set_running_or_notify_cancel()  # so that a waiter who leaves cannot cancel it
        self._stopped: Future[None] = Future()
        self._lock = threading.RLock()

    async def open(self, timeout: float) -> None:
        """Connect and list the tools. If that fails or is cancelled, nothing is left running."""
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._own(timeout)), name="kernlet-mcp", daemon=True
        )
        self._thread.start()
        _open.add(self)
        try:
            await asyncio.wrap_future(self._ready)
        except BaseException:
            await self.aclose()
            raise

    async def _own(self, timeout: float) -> None:
        loop = asyncio.get_running_loop()
        failure: BaseException = TimeoutError(f"it did not answer in {timeout:g} s")
        try:
            with anyio.move_on_after(timeout) as scope:
                self._stopped.add_done_callback(lambda _: _soon(loop, scope.cancel))
                async with self._connect() as self.client:
                    self.tools = await _list_tools(self.client)
                    scope.deadline = math.inf
                    self._ready.set_result(loop)
                    await anyio.sleep_forever()
        except Exception as error:
            failure = error
        finally:
            self.stop()
            _open.discard(self)
            if not self._ready.done():
                self._ready.set_exception(failure)

    async def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        with self._lock:  # the loop runs at least until `stop`
            if self._stopped.done():
                raise FunctionError("The connection to the MCP server is closed.")
            calling = self.client.call_tool(name, arguments)
            future = asyncio.run_coroutine_threadsafe(calling, self._ready.result())
        try:
            return await asyncio.wrap_future(future)
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
        raise FunctionError("The connection to the MCP server was closed; outcome unknown.")

    def stop(self) -> None:
        with self._lock:
            if not self._stopped.done():
                self._stopped.set_result(None)

    def close(self) -> None:
        """Stop, and wait until a child process has ended."""
        self.stop()
        self._thread.join(_CLOSING_SECONDS)

    async def aclose(self) -> None:
        self.stop()
        await in_thread(self.close)


def _soon(loop: asyncio.AbstractEventLoop, callback: Callable[[], None]) -> None:
    with contextlib.suppress(RuntimeError):  # it has ended already
        loop.call_soon_threadsafe(callback)


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    if client.server_capabilities.tools is None:
        return tools
    cursor = None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise ValueError(f"its list of tools has more than {_MAX_PAGES} pages")
