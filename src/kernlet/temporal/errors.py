"""The errors of durable runs, and how any error crosses from one process to another."""

import logging
import sys
from typing import Any

import msgspec

from kernlet import FunctionCall, FunctionError, KernelError, RunStopped
from kernlet.contents.values import to_plain

logger = logging.getLogger("kernlet")


class OutcomeUnknown(FunctionError):
    """A worker was lost while it had the call, and the function is not marked idempotent."""


class LimitReached(RunStopped):
    """The run would outgrow what Temporal can hold."""


class RemoteError(KernelError):
    """An exception on a worker. Its text may hold a secret, so it is only in that worker's log."""


class Fault(msgspec.Struct):
    """An error as data."""

    module: str
    name: str
    message: str
    fields: dict[str, Any] = {}
    problems: "list[Fault]" = []
    call: FunctionCall | None = None

    @classmethod
    def of(cls, error: Exception, log: bool = True) -> "Fault":
        if not isinstance(error, KernelError):
            if log:
                logger.error("A step of a durable run failed", exc_info=error)
            error = RemoteError(f"A worker raised {type(error).__name__}. See its log.")
        kind = next(k for k in type(error).__mro__ if k.__module__.startswith("kernlet."))
        message = str(error.args[0] if error.args else "")
        fields = {k: v for k, v in vars(error).items() if isinstance(v, str | int | float | None)}
        problems = [cls.of(problem) for problem in getattr(error, "problems", ())]
        call = getattr(error, "call", None)
        call = call and FunctionCall(call.name, to_plain(call.arguments), call.id)
        return cls(kind.__module__, kind.__name__, message, fields, problems, call)

    def error(self) -> KernelError:
        """Only a `KernelError` that is already loaded is made, so a payload runs no code."""
        kind: Any = getattr(sys.modules.get(self.module), self.name, None)
        if not (isinstance(kind, type) and issubclass(kind, KernelError)):
            kind = RemoteError
        error: KernelError = kind.__new__(kind)
        error.args = (self.message,)
        vars(error).update(self.fields)
        if self.problems:
            vars(error)["problems"] = [problem.error() for problem in self.problems]
        if self.call:
            vars(error)["call"] = self.call
        return error
