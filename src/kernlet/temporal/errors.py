"""The errors of durable runs, and how any error crosses from one process to another."""

import logging
from typing import Any

import msgspec

from kernlet import FunctionCall, FunctionError, KernelError, RunStopped
from kernlet.contents.values import to_plain
from kernlet.temporal.values import class_name, loaded_class

logger = logging.getLogger("kernlet")


class OutcomeUnknown(FunctionError):
    """A worker was lost while it had the call, and the function is not marked idempotent."""


class LimitReached(RunStopped):
    """The run would outgrow what Temporal can hold."""


class RunStuck(KernelError):
    """The workers fail to carry a run on. It stays open, and goes on once they are mended."""


class RemoteError(KernelError):
    """An exception on a worker. Its text may hold a secret, so it is only in that worker's log."""


def storable(text: str, limit: int = 10_000) -> str:
    """Text that is only for showing, made short enough to store and free of lone surrogates."""
    shown = text if len(text) <= limit else f"{text[:limit]}…"
    return shown.encode(errors="backslashreplace").decode()


class Fault(msgspec.Struct, omit_defaults=True):
    """An error as data."""

    kind: str
    message: str
    fields: dict[str, Any] = {}
    problems: "list[Fault]" = []
    notes: list[str] = []

    @classmethod
    def of(cls, error: BaseException, log: bool = True) -> "Fault":
        """Only Kernlet's own errors keep their text."""
        if not isinstance(error, KernelError):
            if log:
                logger.error("A step of a durable run failed", exc_info=error)
            error = RemoteError(f"A worker raised {type(error).__name__}. See its log.")
        kind = next(k for k in type(error).__mro__ if k.__module__.startswith("kernlet."))
        fields: dict[str, Any] = {
            name: storable(value) if isinstance(value, str) else value
            for name, value in vars(error).items()
            if isinstance(value, str | int | float | None)
        }
        if isinstance(call := getattr(error, "call", None), FunctionCall):
            fields["call"] = [call.name, to_plain(call.arguments), call.id]
        return cls(
            class_name(kind),
            storable(str(error.args[0] if error.args else "")),
            fields,
            [cls.of(problem) for problem in getattr(error, "problems", ())[:20]],
            [storable(note) for note in getattr(error, "__notes__", ())[:20]],
        )

    def error(self) -> KernelError:
        kind = loaded_class(self.kind)
        if not (kind and issubclass(kind, KernelError)):
            kind = RemoteError
        error: KernelError = kind.__new__(kind)
        error.args = (self.message,)
        vars(error).update(self.fields)
        if self.problems:
            vars(error)["problems"] = [problem.error() for problem in self.problems]
        if isinstance(call := self.fields.get("call"), list):
            vars(error)["call"] = FunctionCall(*call)
        for note in self.notes:
            error.add_note(note)
        return error
