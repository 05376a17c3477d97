"""Takes values out of a document that may have any shape."""

from collections.abc import Mapping
from typing import Any, TypeVar

from kernlet.errors import DocumentError

T = TypeVar("T", dict[str, Any], list[Any])


def part(node: Mapping[str, Any], key: str, kind: type[T]) -> T:
    """A mapping or a list. One that is missing or null is empty."""
    value = node.get(key)
    if value is None:
        return kind()
    if not isinstance(value, kind):
        raise DocumentError(f"'{key}' must be a {'mapping' if kind is dict else 'list'}.")
    return value


def text(node: Mapping[str, Any], key: str) -> str:
    """A scalar as text, since YAML reads `2.0` as a number. Anything else is empty."""
    value = node.get(key)
    return "" if value is None or isinstance(value, dict | list) else str(value).strip()
