"""One HTTP exchange on behalf of a function: bounded, and with errors that a model can act on."""

import asyncio
import contextlib
import dataclasses
import io
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from kernlet.contents import to_text
from kernlet.contents.binary import Binary, is_textual
from kernlet.errors import FunctionError, FunctionTimeout
from kernlet.options import seconds, whole_number
from kernlet.plugins.guards import ERROR_LENGTH, Secrets, cookies_in
from kernlet.transport import pool
from kernlet.transport.failures import retry_after
from kernlet.transport.headers import merge_headers

READING = frozenset({"GET", "HEAD", "OPTIONS", "TRACE"})
IDEMPOTENT = READING | {"PUT", "DELETE"}

_PASSING = (429, 502, 503, 504)
_REDIRECTS = (301, 302, 303, 307, 308)
_MAX_REDIRECTS = 5
_MAX_RETRY_WAIT = 10


class HttpError(FunctionError):
    """A server answered with a status other than success."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Limits:
    """`timeout` covers a whole exchange, with its retries. The size is that after decompression."""

    timeout: float = 30
    max_response_bytes: int = 10 * 2**20
    max_retries: int = 2

    def __post_init__(self) -> None:
        seconds("timeout", self.timeout)
        whole_number("max_response_bytes", self.max_response_bytes)
        whole_number("max_retries", self.max_retries, least=0)


@dataclass(frozen=True, repr=False)
class HttpRequest:
    """A request as it will be sent. It may hold secrets, so its repr shows nothing."""

    method: str
    url: URL
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None

    def with_headers(self, headers: Mapping[str, str]) -> "HttpRequest":
        """They replace those of the same names. So does each cookie, and other cookies stay."""
        if (old := cookies_in(self.headers)) and (new := cookies_in(headers)):
            cookies = [pair for pair in old if pair[0] not in dict(new)] + new
            headers = {name: text for name, text in headers.items() if name.lower() != "cookie"}
            headers["Cookie"] = "; ".join(map("=".join, cookies))
        return dataclasses.replace(self, headers=merge_headers(self.headers, headers))


@dataclass(frozen=True, repr=False)
class Response:
    request: HttpRequest
    status: int
    reason: str
    headers: Mapping[str, str]
    media_type: str
    charset: str | None
    body: bytes

    def value(self, secrets: Secrets) -> Any:
        """Plain data for JSON, a string for text, and otherwise `Binary`. Failure raises."""
        content = self._content(secrets)
        status = secrets.hide(f"HTTP {self.status} {self.reason}".strip())
        if 200 <= self.status < 300:
            return content if self.body else status
        if self.status in _REDIRECTS and "Location" in self.headers:
            target = secrets.hide(self.headers["Location"].partition("?")[0])
            content = f"It redirects to {target}, which is not followed."
            if self.request.method not in READING and self.status not in (307, 308):
                content += " The request may have been carried out: check before repeating it."
        elif wait := self.headers.get("Retry-After"):
            status += f" (Retry-After: {secrets.hide(wait)})"
        said = f"{status}: {to_text(content)}" if content != "" else f"{status}."
        raise HttpError(said[:ERROR_LENGTH], self.status)

    def _content(self, secrets: Secrets) -> Any:
        textual = self.media_type.startswith("text/") or is_json(self.media_type)
        # Some servers put a charset on every type, a PDF's too.
        textual = textual or (self.charset is not None and is_textual(self.media_type))
        try:
            text = self.body.decode(self.charset or "utf-8", "replace" if textual else "strict")
        except UnicodeError:
            text = None
        except (LookupError, ValueError):  # there is no such charset
            text = self.body.decode(errors="replace")
        if text is None or (not textual and "\0" in text):
            return Binary(secrets.hide(self.body), secrets.hide(self.media_type))
        if is_json(self.media_type):
            with contextlib.suppress(ValueError, RecursionError):
                return secrets.hide(msgspec.json.decode(text.removeprefix("\ufeff")))
        return secrets.hide(text)


def is_json(media_type: str) -> bool:
    return media_type.partition(";")[0].strip().lower().endswith(("/json", "+json"))


def parse_url(text: str, base: URL | None = None) -> URL | None:
    """The URL, if it is an http(s) one with a host and without a user or password."""
    with contextlib.suppress(ValueError):
        url = base.join(URL(text.strip())) if base else URL(text.strip())
        if url.scheme in ("http", "https") and url.host and "@" not in url.raw_authority:
            return url.with_fragment(None) if url.port else None
    return None


def same_origin(a: URL, b: URL) -> bool:
    return (a.scheme, a.raw_host, a.port) == (b.scheme, b.raw_host, b.port)


async def exchange(request: HttpRequest, limits: Limits, follow: Callable[[URL], bool]) -> Response:
    """Send a request. Only an idempotent one is retried, and `follow` rules on each redirect."""
    try:
        async with asyncio.timeout(limits.timeout):
            response = await _with_retries(request, limits)
            for _ in range(_MAX_REDIRECTS):
                onward = _redirected(request, response)
                if onward is None or not follow(onward.url):
                    break
                request, response = onward, await _with_retries(onward, limits)
            return response
    except TimeoutError:
        pass
    late = f"{request.url.origin()} did not answer in {limits.timeout:g} s"
    raise FunctionTimeout(f"{late}." if request.method in READING else f"{late}; outcome unknown.")


def _redirected(request: HttpRequest, response: Response) -> HttpRequest | None:
    if response.status not in _REDIRECTS or "Location" not in response.headers:
        return None
    if (url := parse_url(response.headers["Location"], request.url)) is None:
        return None
    if request.method in READING or response.status in (307, 308):
        return dataclasses.replace(request, url=url)
    # After a 301 or 302 the write may not have been done, and a GET would look as if it had.
    return HttpRequest("GET", url, request.headers) if response.status == 303 else None


class _Broken(FunctionError):
    """The connection failed."""


async def _with_retries(request: HttpRequest, limits: Limits) -> Response:
    retries = limits.max_retries if request.method in IDEMPOTENT else 0
    for attempt in itertools.count():
        wait = min(0.25 * 2**attempt, _MAX_RETRY_WAIT)
        try:
            response = await _send(request, limits.max_response_bytes)
        except _Broken:
            if attempt >= retries:
                raise
        else:
            if (asked := retry_after(response.headers)) is not None:
                wait = asked
            if response.status not in _PASSING or attempt >= retries or wait > _MAX_RETRY_WAIT:
                break
        await asyncio.sleep(wait)
    return response


async def _send(request: HttpRequest, max_bytes: int) -> Response:
    origin, session = request.url.origin(), (await pool.current()).session
    try:
        async with session.request(
            request.method,
            request.url,
            headers={"User-Agent": "kernlet", **request.headers},
            data=None if request.body is None else io.BytesIO(request.body),
            allow_redirects=False,
            skip_auto_headers=["Content-Type"],
            timeout=aiohttp.ClientTimeout(),
            **pool.route(request.url),
        ) as reply:
            body = bytearray()
            async for piece in reply.content.iter_chunked(2**16):
                body += piece
                if len(body) > max_bytes:
                    raise FunctionError(
                        f"{origin} answered HTTP {reply.status} with more than {max_bytes} bytes. "
                        "Ask for less."
                    )
            head = reply.status, reply.reason or "", reply.headers
            return Response(request, *head, reply.content_type, reply.charset, bytes(body))
    # aiohttp's errors hold the URL and the headers, so they are neither quoted nor kept as a cause.
    except aiohttp.ClientConnectorError as error:
        problem = f"{origin} cannot be reached ({type(error).__name__})."
    except (aiohttp.ClientError, OSError) as error:
        unknown = "" if request.method in READING else "; outcome unknown"
        problem = f"The connection to {origin} broke ({type(error).__name__}){unknown}."
    raise _Broken(problem)
