"""Follows `$ref` in the structure of a document, where it may stand for any part.

The specification allows it in few places, but documents that are split over files have it
everywhere. Schemas keep their references, since they may be recursive.
"""

from typing import Any

from kernlet.errors import DocumentError, report
from kernlet.plugins.openapi.reading import T
from kernlet.schema.references import MAX_HOPS, References, reference_of
from kernlet.schema.structure import Json

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")


def resolved(node: Any, what: str, kind: type[T], references: References) -> T:
    """The mapping or list that a node stands for. One that is missing or null is empty."""
    if node is None:
        return kind()
    for _ in range(MAX_HOPS):
        if not isinstance(node, dict) or "$ref" not in node:
            break
        reference = reference_of(node)
        if reference is None:
            raise DocumentError(f"The $ref of {what} is not text. In YAML, put it in quotes.")
        target = references.target(reference)
        if not isinstance(target, kind) and reference_of(target) is None:
            raise DocumentError(f"The reference '{reference}' does not lead to {what}.")
        beside = {key: value for key, value in node.items() if key != "$ref"}
        node = _merged(target, beside, references) if isinstance(target, dict) else target
    else:
        raise DocumentError(f"The reference '{reference}' leads only to more references.")
    if not isinstance(node, kind):
        raise DocumentError(f"{what} must be a {'mapping' if kind is dict else 'list'}.")
    return node


def resolved_part(node: Json, key: str, kind: type[T], references: References) -> T:
    return resolved(node.get(key), f"'{key}'", kind, references)


def prose(node: Json, key: str, references: References) -> str:
    """A summary or a description. An API works without one, so its loss is only reported."""
    try:
        value = references.follow(node.get(key))
    except DocumentError as error:
        report(f"A {key} is left out. {error}")
        return ""
    return "" if value is None or isinstance(value, dict | list) else str(value).strip()


def _merged(target: Json, beside: Json, references: References) -> Json:
    """Keys beside a `$ref` win, but they add to the target's parameters and operations."""
    merged = target | beside
    for key in beside.keys() & target.keys():
        if key == "parameters":
            merged[key] = [
                *resolved_part(target, key, list, references),
                *resolved_part(beside, key, list, references),
            ]
        elif key in METHODS:
            merged[key] = _merged(
                resolved_part(target, key, dict, references),
                resolved_part(beside, key, dict, references),
                references,
            )
    return merged
