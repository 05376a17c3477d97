"""Each function at its own URL. A client is trusted no more than a model is."""

import json
from typing import Any

from aiohttp import web

from kernlet import (
    ApprovalRefused,
    ArgumentError,
    CallResult,
    FunctionCall,
    FunctionError,
    FunctionTimeout,
    Kernel,
    NotFoundError,
    ServiceError,
)
from kernlet.contents.values import to_plain
from kernlet.server.openapi import describe
from kernlet.server.rejections import Rejection
from kernlet.server.runs import Runs
from kernlet.server.safety import read_json

_FAILURES: list[tuple[type[Exception], int, str]] = [
    (ArgumentError, 400, "invalid_arguments"),
    (ApprovalRefused, 403, "approval_refused"),
    (FunctionTimeout, 504, "function_timeout"),
    (FunctionError, 422, "function_error"),
]


class FunctionRoutes:
    def __init__(self, kernel: Kernel, runs: Runs) -> None:
        self._kernel, self._runs = kernel, runs

    async def document(self, request: web.Request) -> web.Response:
        return web.json_response(describe(self._kernel.plugins.functions.values()))

    async def call(self, request: web.Request) -> web.Response:
        try:
            function = self._kernel.get_function(**request.match_info)
        except NotFoundError as error:
            raise Rejection(404, "function_not_found", str(error)) from None
        async with self._runs.admit():
            arguments = await read_json(request, dict[str, Any])
            result = await FunctionCall(function.qualified_name, arguments).invoke(self._kernel)
        if result.error:
            raise _rejection(result, result.error)
        # A filter may answer with text alone.
        value = result.text if result.value is None and result.text != "null" else result.value
        try:
            return web.json_response(text=json.dumps(to_plain(value), allow_nan=False))
        except ValueError:
            problem = "The function ran, but its result has a number that JSON cannot hold."
            raise Rejection(500, "function_failed", problem) from None


def _rejection(result: CallResult, error: Exception) -> Rejection:
    """In the words that a model would get, which quote an error only if it was meant for it."""
    if isinstance(error, ServiceError):
        return Rejection.of(error)
    said = result.text.removeprefix("Error: ")
    if said.startswith(str(error)[:200]):
        for kind, status, code in _FAILURES:
            if isinstance(error, kind):
                return Rejection(status, code, said)
    return Rejection(500, "function_failed", said[:1].upper() + said[1:])
