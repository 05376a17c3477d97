"""`mcp_plugin`: a server's tools as a plugin."""

import contextlib
import functools
import os
import re
import shlex
import sys
from collections.abc import (
    AsyncIterator,
    Callable,
    Coroutine,
    Generator,
    Iterable,
    Mapping,
    Sequence,
)
from typing import Any

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

from kernlet.errors import ConfigurationError, UnavailableError
from kernlet.functions import KernelPlugin
from kernlet.options import seconds, whole_number
from kernlet.plugins.guards import Approval, Secrets, header_secrets, sounds_secret
from kernlet.plugins.mcp.connection import Connection
from kernlet.plugins.mcp.tools import ToolFunction, cause
from kernlet.plugins.selection import Names, check_fixed, chosen
from kernlet.runtime.threads import run_sync
from kernlet.transport.headers import checked_headers

_ENVELOPE_BYTES = 2**20  # room for the message around a result, and for a list of tools


class McpPlugin(KernelPlugin):
    """A plugin that holds a connection. One that is still open is closed when Python exits."""

    def __init__(
        self, name: str, functions: Iterable[ToolFunction], description: str, connection: Connection
    ) -> None:
        super().__init__(name, functions, description)
        self._connection = connection

    def close(self) -> None:
        """Disconnect, and wait until a child process has ended."""
        self._connection.close()

    async def aclose(self) -> None:
        await self._connection.aclose()


class Opening:
    """A connection that is yet to be made, by `await`, `async with` or `with`."""

    def __init__(self, open: Callable[[], Coroutine[Any, Any, McpPlugin]]) -> None:
        self._open = open
        self._entered: list[McpPlugin] = []

    def __await__(self) -> Generator[Any, None, McpPlugin]:
        return self._open().__await__()

    async def __aenter__(self) -> McpPlugin:
        self._entered.append(await self)
        return self._entered[-1]

    async def __aexit__(self, *_: object) -> None:
        await self._entered.pop().aclose()

    def __enter__(self) -> McpPlugin:
        return run_sync(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        self._entered.pop().close()


def mcp_plugin(
    server: str | Sequence[str | os.PathLike[str]],
    name: str | None = None,
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    headers: Mapping[str, str] | None = None,
    tools: Names | None = None,
    exclude: Names = (),
    fixed: Mapping[str, Any] | None = None,
    approval: Approval = False,
    timeout: float = 60,
    max_response_bytes: int = 10 * 2**20,
) -> Opening:
    """A plugin with a function for each tool of an MCP server.

    Args:
        server: A URL, for streamable HTTP, or a command, for stdio. No shell runs the command.
        env: Variables for the command, which inherits only a few, such as `PATH` and `HOME`.
        headers: Sent with each HTTP request, and hidden from results.
        tools: Names or `*` patterns.
        fixed: Values for the parameters of these names, which the model never sees.
        approval: `"writes"` guards each tool that the server does not mark read-only.
        timeout: Seconds for connecting, and for each call.
        max_response_bytes: The largest result of a tool, as JSON.
    """
    seconds("timeout", timeout)
    whole_number("max_response_bytes", max_response_bytes)
    env, headers, fixed = dict(env or {}), checked_headers(headers or {}), dict(fixed or {})
    private = [*fixed.values(), *(value for key, value in env.items() if sounds_secret(key))]
    if isinstance(server, str) and re.match("(?i)https?://", server):
        if env or cwd:
            raise ConfigurationError("env and cwd go with a command, and this server is a URL.")
        url = _url(server)
        label = f"{url.scheme}://{url.netloc.decode()}"
        connect = functools.partial(_http, server, headers, max_response_bytes)
        private += [url.password, *url.params.values()]
    else:
        if headers:
            raise ConfigurationError("headers go with a URL, and this server is a command.")
        label, *arguments = _words(server)
        folder = None if cwd is None else os.fspath(cwd)
        command = StdioServerParameters(command=label, args=arguments, env=env, cwd=folder)
        connect = functools.partial(_stdio, command)
    secrets = Secrets(header_secrets(headers), private)

    async def open() -> McpPlugin:
        connection, problem = Connection(connect), None
        try:
            await connection.open(timeout)
        except Exception as error:
            problem = secrets.hide(cause(error))
        if problem:
            raise UnavailableError(f"The MCP server {label} cannot be used: {problem}")
        try:
            kept = chosen([tool.name for tool in connection.tools], tools, exclude, "tool")
            functions = [
                ToolFunction(
                    tool, connection, fixed, secrets, approval, timeout, max_response_bytes
                )
                for tool in connection.tools
                if tool.name in kept
            ]
            matched = {key for function in functions for key in function.matched}
            check_fixed(fixed, matched, (n for f in functions for n in f.signature.by_name))
            info = connection.client.server_info
            own = "_".join(re.findall(r"[^\W_]+", info.name if info else ""))
            description = secrets.hide(connection.client.instructions or "")
            return McpPlugin(name or own or "mcp", functions, description, connection)
        except BaseException:
            await connection.aclose()
            raise

    return Opening(open)


def _url(text: str) -> httpx2.URL:
    with contextlib.suppress(httpx2.InvalidURL):
        return httpx2.URL(text)
    raise ConfigurationError("The MCP server's URL is not one such as http://localhost:8000/mcp.")


def _words(command: str | Sequence[str | os.PathLike[str]]) -> list[str]:
    try:
        words = _split(command) if isinstance(command, str) else [os.fspath(w) for w in command]
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"The MCP server's command cannot be read: {error}.") from None
    if not words:
        raise ConfigurationError("An MCP server is a URL or a command, and this one is empty.")
    return words


def _split(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if sys.platform == "win32":
        lexer.escape = ""  # there a backslash is part of a path
    return list(lexer)


@contextlib.asynccontextmanager
async def _stdio(command: StdioServerParameters) -> AsyncIterator[Client]:
    # In a notebook, `sys.stderr` is no file that a child could write to.
    async with Client(stdio_client(command, sys.__stderr__ or sys.stderr)) as client:
        yield client


@contextlib.asynccontextmanager
async def _http(url: str, headers: Mapping[str, str], max_bytes: int) -> AsyncIterator[Client]:
    status = 0

    async def note(response: httpx2.Response) -> None:
        nonlocal status
        if response.request.method == "POST":
            status = response.status_code

    # Each call has its own time limit.
    http = httpx2.AsyncClient(headers=headers, timeout=None, event_hooks={"response": [note]})
    transport = streamable_http_client(
        url,
        http_client=http,
        keep_open_on_network_error=True,
        max_sse_event_size=max_bytes + _ENVELOPE_BYTES,
    )
    try:
        async with http, Client(transport) as client:
            yield client
    except Exception as error:
        if status < 400:
            raise
        # The SDK's error does not tell a wrong key from a wrong path or an outage.
        raise ConnectionError(f"HTTP {status}: {cause(error)}") from None
