"""Where a server listens, whom it answers, and how much it takes on."""

import re
import secrets
from collections.abc import Collection
from dataclasses import dataclass, field

from kernlet import ConfigurationError


@dataclass(frozen=True, kw_only=True)
class ServerOptions:
    """A server's settings, which are checked when they are made.

    Attributes:
        port: 0 takes any free one.
        token: What a client must send as its bearer token.
        allowed_hosts: Names by which clients may reach it, besides `host` and `localhost`.
        max_body: Bytes of a request's body.
        max_runs: Runs at once. One more is refused.
        run_timeout: Seconds that a run may take.
        drain_timeout: Seconds that runs are given to finish at shutdown.
    """

    host: str = "127.0.0.1"
    port: int = 0
    token: str = field(default_factory=lambda: secrets.token_urlsafe(32), repr=False)
    allowed_hosts: Collection[str] = ()
    max_body: int = 8 * 2**20
    max_runs: int = 1024
    run_timeout: float = 600
    drain_timeout: float = 30

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[!-~]+", self.token):
            raise ConfigurationError("A token is printable ASCII with no spaces, and not empty.")
        if not self.host:
            raise ConfigurationError("The host is empty. For every interface, give 0.0.0.0.")
        if not (isinstance(self.port, int) and 0 <= self.port <= 65535):
            raise ConfigurationError(f"port is a number from 0 to 65535, not {self.port!r}.")
        if isinstance(self.allowed_hosts, str):
            raise ConfigurationError("allowed_hosts is a list of names, not one string.")
        for name in self.allowed_hosts:
            if "/" in name or name.count(":") == 1:
                raise ConfigurationError(f"Give the host '{name}' with no scheme and no port.")
        for name in ("max_body", "max_runs", "run_timeout"):
            if not getattr(self, name) > 0:
                raise ConfigurationError(f"{name} must be more than 0.")
        if not self.drain_timeout >= 0:
            raise ConfigurationError("drain_timeout must be 0 or more.")
