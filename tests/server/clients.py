"""A running server with clients for it."""

import asyncio
import contextlib
import json

import aiohttp


@contextlib.asynccontextmanager
async def connected(server, start=True):
    """A session that has the server's address and its token."""
    async with server if start else contextlib.nullcontext():
        headers = {"Authorization": f"Bearer {server.token}"}
        async with aiohttp.ClientSession(server.url, headers=headers) as session:
            yield session


async def events(response):
    async for line in response.content:
        if line.startswith(b"data: "):
            yield "[DONE]" if line.strip() == b"data: [DONE]" else json.loads(line[6:])


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def failure(response):
    return response.status, (await response.json())["error"]["code"]
