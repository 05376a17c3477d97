"""The checks that every request passes, and the headers that every response has."""

import hmac
import ipaddress
import re
from collections.abc import Collection
from typing import TypeVar

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from kernlet.server.options import ServerOptions
from kernlet.server.rejections import Rejection

T = TypeVar("T")

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9._-]+))(?::[0-9]{1,5})?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
    "Server": "kernlet",
}


def is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


class Guard:
    """`public` lists the paths that need no token, since they hold nothing of the user's."""

    def __init__(self, options: ServerOptions, public: Collection[str] = ()) -> None:
        self._options, self._public = options, public
        self._names = {name.lower() for name in ("localhost", options.host, *options.allowed_hosts)}

    def application(self) -> web.Application:
        """An application with no routes yet, all of which will be guarded."""

        @web.middleware
        async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
            try:
                self._check(request)
                return await handler(request)
            except web.HTTPException as error:
                return self._reworded(request, error).response()
            except Exception as error:
                return Rejection.of(error).response()

        async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
            response.headers.update(_HEADERS)

        app = web.Application(middlewares=[guarded], client_max_size=self._options.max_body)
        app.on_response_prepare.append(add_headers)
        return app

    def _check(self, request: web.Request) -> None:
        host = request.headers.get("Host", "").lower()
        if not self._answers_to(host):
            advice = "This server does not answer to that Host. Start it with --allow-host NAME."
            raise Rejection(403, "host_not_allowed", advice)
        origin = request.headers.get("Origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise Rejection(403, "origin_not_allowed", "Pages of other origins may not call this.")
        if request.path not in self._public and not self._has_token(request):
            advice = "The token is missing or wrong. Send it as 'Authorization: Bearer TOKEN'."
            rejection = Rejection(401, "invalid_api_key", advice)
            rejection.headers["WWW-Authenticate"] = "Bearer"
            raise rejection
        if (request.content_length or 0) > self._options.max_body:
            raise self._too_large()

    def _answers_to(self, host: str) -> bool:
        """A hostile page can point its own name at this machine, but it cannot be an address."""
        if (found := _HOST.fullmatch(host)) is None:
            return False
        name = found[1] or found[2]
        if name in self._names or is_loopback(name):
            return True
        return _address(name) is not None and not is_loopback(self._options.host)

    def _has_token(self, request: web.Request) -> bool:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        valid = token.isascii() and hmac.compare_digest(token.strip(), self._options.token)
        return valid and scheme.lower() == "bearer"

    def _too_large(self) -> Rejection:
        limit = self._options.max_body
        return Rejection(413, "body_too_large", f"A body may have at most {limit} bytes.")

    def _reworded(self, request: web.Request, error: web.HTTPException) -> Rejection:
        if error.status == 413:
            return self._too_large()
        code = error.reason.lower().replace(" ", "_")
        rejection = Rejection(
            error.status, code, f"{error.reason}: {request.method} {request.path}"
        )
        if "Allow" in error.headers:
            rejection.headers["Allow"] = error.headers["Allow"]
        return rejection


async def read_json(request: web.Request, kind: type[T]) -> T:
    """The request's body as `kind`. An empty one is an empty object."""
    if request.headers.get("Content-Encoding", "identity").lower() != "identity":
        raise Rejection(415, "unsupported_encoding", "Send the body uncompressed.")
    try:
        return msgspec.json.decode(await request.read() or b"{}", type=kind)
    except msgspec.ValidationError as error:
        raise Rejection(400, "invalid_request", f"{error}.") from None
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise Rejection(400, "invalid_json", f"The body cannot be read as JSON: {cause}.") from None
