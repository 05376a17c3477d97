"""Keeps NaN and infinity from coming in as data. NaN passes a rule such as `amount > 100`."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import msgspec

from kernlet.schema.coercion import Mismatch


def refuse_non_finite(value: Any) -> None:
    for leaf in _leaves(value, set()):
        if isinstance(leaf, float | complex) and not math.isfinite(abs(leaf)):
            raise Mismatch(f"expected a finite number, got {leaf}")


def refuse_spelt_non_finite(given: Any, converted: Any) -> None:
    """Validators read "NaN" and "1e999" as floats. Only code may pass those, and as floats."""
    if any(isinstance(leaf, str) and _spells_non_finite(leaf) for leaf in _leaves(given, None)):
        refuse_non_finite(converted)


def _spells_non_finite(text: str) -> bool:
    try:
        return not math.isfinite(abs(complex(text.replace("_", ""))))
    except (ValueError, OverflowError):
        return False


def _leaves(value: Any, seen: set[int] | None) -> Iterator[Any]:
    """With `seen`, objects are looked into too. Without, only what JSON has."""
    waiting = [value]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str | int | float | complex | None):
            yield value
        elif seen is not None and id(value) in seen:
            continue
        else:
            waiting += _parts(value, seen)


def _parts(value: Any, seen: set[int] | None) -> list[Any]:
    if seen is not None:
        seen.add(id(value))
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, list | tuple | set | frozenset | deque):
        return list(value)
    if seen is None:
        return []
    if isinstance(value, msgspec.Struct):
        return list(msgspec.structs.astuple(value))
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return list(vars(value).values()) if hasattr(type(value), "model_fields") else []
