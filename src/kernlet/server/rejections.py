"""What a client is told when its request fails. No exception's own text is part of it."""

import logging
import math
from typing import Any

from aiohttp import web

from kernlet import errors

logger = logging.getLogger("kernlet.server")

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
# The first class that matches counts. The statuses tell a client whether to try again.
_KNOWN: list[tuple[type[Exception], int, str, str]] = [
    (errors.ContextLengthError, 400, "context_length_exceeded", "The request is too long."),
    (errors.ContentFilterError, 400, "content_filter", "The provider's content policy blocked it."),
    (errors.RateLimitError, 429, "rate_limit_exceeded", "The provider has too many requests."),
    (
        errors.AuthenticationError,
        502,
        "provider_authentication",
        "The provider did not accept this server's API key. Check it, its rights and its credit.",
    ),
    (errors.UnavailableError, 502, "provider_unavailable", "The provider failed or broke off."),
    (errors.ServiceError, 502, "provider_error", "The provider refused the request."),
    (errors.ApprovalRefused, 403, "approval_refused", "A call needs approval, and did not get it."),
    (errors.BudgetExceeded, 422, "budget_exceeded", "The run used up its budget."),
    (errors.RunStopped, 422, "run_stopped", "The server's rules stopped the run."),
]


class Rejection(Exception):
    """A failure in words that a client may see, in the shape of OpenAI's errors."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param
        self.headers: dict[str, str] = {}

    @classmethod
    def of(cls, error: Exception) -> "Rejection":
        """The rejection for any error. What the client is not told goes to the log."""
        if isinstance(error, Rejection):
            return error
        for kind, status, code, message in _KNOWN:
            if isinstance(error, kind):
                logger.warning("A run failed: %s", error)
                rejection = cls(status, code, message)
                wait = getattr(error, "retry_after", None)
                if wait and math.isfinite(wait):
                    rejection.headers["Retry-After"] = str(math.ceil(wait))
                return rejection
        logger.error("A request failed", exc_info=error)
        return cls(500, "internal_error", "The request failed. The server's log says why.")

    @property
    def body(self) -> dict[str, Any]:
        other = "server_error" if self.status >= 500 else "invalid_request_error"
        kind = _TYPES.get(self.status, other)
        error = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return {"error": error}

    def response(self) -> web.Response:
        return web.json_response(self.body, status=self.status, headers=self.headers)
