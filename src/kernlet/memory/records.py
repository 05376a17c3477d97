"""What a collection holds, and how its metadata is matched."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kernlet.errors import ArgumentError

Where = Mapping[str, Any]
"""A filter. Each key must have that value, or one of a list of values."""

Conditions = list[list[str]]
"""A record matches if it has a label from each of the lists."""

SCORE_DIGITS = 6  # about as many as a 32-bit float has

_SCALARS = (str, int, float, bool, type(None))


@dataclass(frozen=True)
class Record:
    """A text with JSON metadata. Without an id it gets one that follows from those two."""

    text: str
    id: str | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Match:
    """A record that a search found. `score` is 1 at best."""

    text: str
    id: str
    metadata: dict[str, Any]
    score: float


@dataclass(frozen=True)
class Changes:
    """What a save did. `ids` are those of all the records given, in their order."""

    ids: list[str]
    written: int
    unchanged: int
    removed: int


def ranked(matches: Iterable[Match]) -> list[Match]:
    """The best first, and equals in order of id."""
    return sorted(matches, key=lambda match: (-match.score, match.id))


def digest(*values: Any) -> str:
    return hashlib.blake2b(json.dumps(values, sort_keys=True).encode(), digest_size=16).hexdigest()


def metadata_json(metadata: Mapping[str, Any]) -> str:
    """ASCII JSON, if it would come back as it was given."""
    if not isinstance(metadata, Mapping):
        raise ArgumentError(f"Metadata is a mapping, not a {type(metadata).__name__}.")
    try:
        text = json.dumps(dict(metadata), allow_nan=False)
        _check_keys(metadata)
    except (TypeError, ValueError, RecursionError) as error:
        raise ArgumentError(f"Metadata must be JSON: {error}.") from None
    return text


def _check_keys(value: Any) -> None:
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise TypeError(f"the key {key!r} is not a string")
        value = list(value.values())
    for item in value if isinstance(value, list | tuple) else ():
        _check_keys(item)


def _label(key: str, value: Any) -> str:
    """A word that stands for a key with a value, so that no value ever meets a query language."""
    return digest(key, int(value) if isinstance(value, float) and value.is_integer() else value)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | set | frozenset) else [value]


def labels_of(metadata: Mapping[str, Any]) -> list[str]:
    pairs = ((key, item) for key, value in metadata.items() for item in _listed(value))
    return [_label(key, item) for key, item in pairs if isinstance(item, _SCALARS)]


def conditions_of(where: Where | None) -> Conditions:
    if not isinstance(where, Mapping | None):
        raise ArgumentError(f"A filter is a mapping, not a {type(where).__name__}.")
    conditions = []
    for key, value in (where or {}).items():
        items = _listed(value)
        if not isinstance(key, str) or not all(isinstance(item, _SCALARS) for item in items):
            raise ArgumentError(
                f"The filter on {key!r} cannot be {value!r:.80}. A filter has text keys, and "
                "compares each with a string, number, boolean or None, or a list of those."
            )
        # An empty list allows nothing, and no record has the label of no key.
        conditions.append([_label(key, item) for item in items] or [digest()])
    return conditions
