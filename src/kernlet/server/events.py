"""A response of server-sent events."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from kernlet.server.rejections import Rejection

KEEP_ALIVE_SECONDS = 15.0

_encode = json.JSONEncoder(separators=(",", ":")).encode
_HEADERS = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}


class Events:
    """The response begins with its first event, so an earlier failure still has its status."""

    def __init__(self, request: web.Request) -> None:
        self._request = request
        self._response = web.StreamResponse(headers=_HEADERS)
        self._writing = asyncio.Lock()

    async def send(self, event: Any) -> None:
        await self._write(f"data: {_encode(event)}\n\n")

    async def respond(self, work: Callable[[], Awaitable[None]]) -> web.StreamResponse:
        """End with `[DONE]` if `work` ends well, and otherwise with an error event."""
        pulse = asyncio.create_task(self._keep_alive())
        try:
            await work()
            await self._write("data: [DONE]\n\n")
        except Exception as error:
            if not self._response.prepared:
                raise
            await self.send(Rejection.of(error).body)
        finally:
            pulse.cancel()
        return self._response

    async def _write(self, text: str) -> None:
        # When the client has gone, aiohttp cancels the handler, and that ends the run.
        async with self._writing:
            with contextlib.suppress(ConnectionError):
                if not self._response.prepared:
                    await self._response.prepare(self._request)
                await self._response.write(text.encode())

    async def _keep_alive(self) -> None:
        """Proxies drop a connection that is silent while a function runs."""
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            await self._write(": waiting\n\n")
