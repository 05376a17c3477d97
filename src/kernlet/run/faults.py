"""An error as plain data, so that another process can raise it again."""

from __future__ import annotations

import contextlib
from typing import Any

import msgspec

from kernlet.contents import FunctionCall
from kernlet.contents.values import to_plain
from kernlet.errors import ArgumentError, KernelError
from kernlet.run.values import Value, class_name, loaded_class


def storable(text: str, limit: int = 10_000) -> str:
    """Text that is only for showing, made short enough to store and free of lone surrogates."""
    shown = text if len(text) <= limit else f"{text[:limit]}…"
    return shown.encode(errors="backslashreplace").decode()


class Fault(msgspec.Struct, omit_defaults=True):
    """`arguments` are those of an error that is not one of Kernlet's, if they are to be kept."""

    kind: str
    message: str
    fields: dict[str, Any] = {}
    problems: list[Fault] = []
    notes: list[str] = []
    arguments: Value | None = None

    @classmethod
    def of(cls, error: BaseException, *, with_text: bool = False) -> Fault:
        """The text of a foreign error may hold a secret, so it is kept only `with_text`."""
        kind = next(k for k in type(error).__mro__ if loaded_class(class_name(k)) is k)
        if not isinstance(error, KernelError) and not with_text:
            return cls(class_name(kind), "Its text was not recorded.")
        fields: dict[str, Any] = {
            name: storable(value) if isinstance(value, str) else value
            for name, value in vars(error).items()
            if isinstance(value, str | int | float | None)
        }
        if isinstance(call := getattr(error, "call", None), FunctionCall):
            fields["call"] = [call.name, to_plain(call.arguments), call.id]
        fault = cls(class_name(kind), storable(str(error.args[0] if error.args else "")), fields)
        fault.notes = [storable(note) for note in getattr(error, "__notes__", ())[:20]]
        if isinstance(error, KernelError):
            fault.problems = [cls.of(problem) for problem in getattr(error, "problems", ())[:20]]
        else:
            fault.message = storable(str(error))
            with contextlib.suppress(ArgumentError):
                fault.arguments = Value.of(error.__reduce__()[1])
        return fault

    def error(self) -> Exception:
        kind = loaded_class(self.kind)
        if not (kind and issubclass(kind, Exception)):
            kind = KernelError
        error: Exception = kind.__new__(kind)
        error.args = (self.message,)
        if self.arguments:
            with contextlib.suppress(Exception):  # not every class takes its own `args` back
                error = kind(*self.arguments.read())
        vars(error).update(self.fields)
        if self.problems:
            vars(error)["problems"] = [problem.error() for problem in self.problems]
        if isinstance(call := self.fields.get("call"), list):
            vars(error)["call"] = FunctionCall(*call)
        for note in self.notes:
            error.add_note(note)
        return error
