"""A mapping in a prompt's file, read key by key so that none is dropped unnoticed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import msgspec

from kernlet.errors import DocumentError, nearest
from kernlet.prompts.sources import Source

Notify = Callable[[DocumentError], None]


def _folded(key: str) -> str:
    return key.replace("_", "").casefold()


class Section:
    """Keys match as in .NET, so `maxTokens` is `max_tokens`. A null is the same as no key."""

    def __init__(
        self, data: Any, source: Source, notify: Notify, keys: tuple[str, ...] = ()
    ) -> None:
        self._source, self._notify, self._keys = source, notify, keys
        if not isinstance(data, dict | None):
            what = f"'{keys[-1]}'" if keys else "The file"
            raise self.problem(f"{what} must hold keys and values, not {_describe(data)}.")
        self.data: dict[str, Any] = data or {}
        self._unread = dict.fromkeys(self.data)
        self._known: list[str] = []

    def problem(self, problem: str, *keys: str) -> DocumentError:
        return self._source.problem((*self._keys, *keys), problem)

    def spelling(self, *names: str) -> str | None:
        """The key that stands for a name or its older names."""
        self._known += names
        wanted = set(map(_folded, names))
        found = [key for key in self.data if _folded(key) in wanted]
        for key in found:
            self._unread.pop(key, None)
        found = [key for key in found if self.data[key] is not None]
        if any(self.data[key] != self.data[found[0]] for key in found[1:]):
            raise self.problem(
                f"'{found[0]}' and '{found[-1]}' mean one thing, and differ.", found[-1]
            )
        return found[0] if found else None

    def take(self, kind: Any, *names: str, default: Any = None) -> Any:
        if (key := self.spelling(*names)) is None:
            return default
        value = self.data[key]
        if kind is str and type(value) in (int, float):
            return str(value)
        try:
            return msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            raise self.problem(f"'{key}' cannot be {_describe(value)}: {error}.", key) from None

    def child(self, key: str, data: Any) -> Section:
        return Section(data, self._source, self._notify, (*self._keys, key))

    def section(self, *names: str) -> Section:
        key = self.spelling(*names)
        return self.child(key or names[0], self.data[key] if key else None)

    def sections(self, *names: str) -> list[Section]:
        key = self.spelling(*names)
        return [self.child(key, item) for item in self.take(list, key)] if key else []

    def finish(self, advice: str = "") -> None:
        """Report the keys that were never asked for."""
        for key in self._unread:
            near = nearest(key, self._known)
            hint = f" Did you mean '{near}'?" if near else advice
            self._notify(self.problem(f"Unknown key '{key}' is ignored.{hint}", key))


def _describe(value: Any) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a mapping"
    return repr(value)[:60]
