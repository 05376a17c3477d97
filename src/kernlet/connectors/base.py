"""What the HTTP connectors have in common, beyond the transport."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, TypedDict, TypeVar, Unpack

import msgspec

from kernlet.connectors.http import Endpoint, encode
from kernlet.connectors.names import user_name
from kernlet.contents import Message
from kernlet.errors import AuthenticationError, report
from kernlet.services import Tool, Toolset

T = TypeVar("T")


class Vendor(msgspec.Struct, frozen=True):
    """Where a provider is, and the environment variables that its users set."""

    name: str
    base_url: str
    key_variables: tuple[str, ...] = ()
    url_variable: str | None = None
    needs_key: bool = True


class Connection(TypedDict, total=False):
    """The options of every HTTP connector.

    Attributes:
        base_url: Defaults to the vendor's variable, then to its public address.
        api_key: Defaults to the vendor's variable, but only for the vendor's address.
        max_retries: After an outage or a rate limit. 2 unless set.
        timeout: Seconds of silence after which a request has stalled. 300 unless set.
        headers: Sent with every request.
    """

    base_url: str | None
    api_key: str | None
    max_retries: int
    timeout: float
    headers: Mapping[str, str]


class Reporter:
    """Says once for each service what that service cannot honour."""

    def __init__(self, service: str) -> None:
        self._service = service
        self._said: set[str] = set()

    def __call__(self, problem: str) -> None:
        if problem not in self._said:
            self._said.add(problem)
            report(f"{self._service} {problem}.")

    def dropped(self, setting: str) -> None:
        self(f"does not take the setting '{setting}', so it is left out")


class HttpService:
    """A model behind a vendor's HTTP API."""

    vendor: ClassVar[Vendor]

    def __init__(self, model: str, **connection: Unpack[Connection]) -> None:
        if unknown := connection.keys() - Connection.__annotations__.keys():
            raise TypeError(f"{type(self).__name__} has no option {', '.join(sorted(unknown))}")
        self.model_id = model
        vendor = self.vendor
        home = os.environ.get(vendor.url_variable or "") or vendor.base_url
        base_url = connection.get("base_url") or home
        key = connection.get("api_key")
        if key is None and base_url.rstrip("/") in (home.rstrip("/"), vendor.base_url):
            key = next(filter(None, map(os.environ.get, vendor.key_variables)), None)
        key = key.strip() if key else None  # one read from a file often ends in a newline
        headers = connection.get("headers", {})
        if not key and not headers and vendor.needs_key and base_url == vendor.base_url:
            raise AuthenticationError(
                f"No key for {vendor.name}. Set {vendor.key_variables[0]}, or pass api_key."
            )
        self._endpoint = Endpoint(
            base_url,
            headers={**self._headers(key), **headers},
            secrets=[key, *(word for value in headers.values() for word in value.split())],
            max_retries=connection.get("max_retries", 2),
            timeout=connection.get("timeout", 300),
        )
        self._report = Reporter(f"{vendor.name}:{model}")

    def _headers(self, key: str | None) -> dict[str, str]:
        return {"Authorization": f"Bearer {key}"} if key else {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model_id!r}, base_url={self._endpoint.name!r})"


def each_once(messages: Iterable[Message], key: str, convert: Callable[[Message], T]) -> list[T]:
    """Convert messages for a format. A message never changes, so it keeps what it became."""
    return [
        memo[key] if key in (memo := message.__dict__) else memo.setdefault(key, convert(message))
        for message in messages
    ]


def raw(value: Any) -> msgspec.Raw:
    """JSON that later requests copy instead of encoding it again."""
    return msgspec.Raw(encode(value))


def tools_once(tools: Toolset, key: str, convert: Callable[[Tool], Any]) -> msgspec.Raw:
    """The tools as a JSON array, encoded once for a format."""
    if key not in tools.memo:
        user_name(tools, "")  # refuses names that would be one on the wire
        tools.memo[key] = raw([convert(tool) for tool in tools])
    encoded: msgspec.Raw = tools.memo[key]
    return encoded
