"""Brings a value into the shape that a JSON Schema asks for, where that loses nothing.

It reads strings as JSON, mends the letter case of keys, and refuses what a lenient validator
would turn into something else. Validation comes after it.
"""

import re
from typing import Any

import msgspec

from kernlet.contents.arguments import match_name
from kernlet.contents.schema_kinds import KINDS, alternatives, kinds

Json = dict[str, Any]

NO_JSON_FORM = "A Python object, which only code can pass."
_NUMERIC = frozenset({"integer", "number"})
_TIMES = ("date", "date-time", "time")
_NUMBER = re.compile(r"\s*+[+-]?\d*+\.?\d*+\s*")
_WHOLE = re.compile(r"\s*([+-]?[0-9]{1,1000})(\.0*)?\s*")


class Mismatch(Exception):
    """A value does not fit its type. `path` leads from the value to the part at fault."""

    def __init__(self, problem: str, path: tuple[str | int, ...] = ()) -> None:
        place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
        super().__init__(f"{place.removeprefix('.')}: {problem}" if place else problem)


class Coercion:
    """Fits values to one schema.

    Args:
        floats: A number will become a float, so an integer must be exact as one.
        closed: Refuse an object's unknown keys, unless its schema asks for others.
    """

    def __init__(self, schema: Json, *, floats: bool, closed: bool = False) -> None:
        self._root, self._floats, self._closed = schema, floats, closed
        self._expanded: dict[int, tuple[list[Json], frozenset[str]]] = {}

    def __call__(self, value: Any) -> Any:
        return self._fit(value, self._root, ())

    def _fit(self, value: Any, schema: Any, path: tuple[str | int, ...]) -> Any:
        if type(value) not in KINDS or not isinstance(schema, dict):
            return value
        if id(schema) not in self._expanded:
            branches = alternatives(schema, self._root)
            each = [kinds(branch) for branch in branches]
            allowed = frozenset().union(*each) if all(each) else frozenset()
            self._expanded[id(schema)] = branches, allowed
        branches, allowed = self._expanded[id(schema)]
        if not allowed:
            return value
        value = self._fit_kind(value, allowed, branches, path)
        if type(value) is list:
            arrays = [branch for branch in branches if "array" in kinds(branch)]
            if len(arrays) == 1:
                first, rest = arrays[0].get("prefixItems", ()), arrays[0].get("items")
                return [
                    self._fit(item, first[i] if i < len(first) else rest, (*path, i))
                    for i, item in enumerate(value)
                ]
        elif type(value) is dict:
            objects = [branch for branch in branches if "object" in kinds(branch)]
            if len(objects) > 1:
                objects = [branch for branch in objects if _suits(value, branch)]
            if len(objects) == 1:  # with several, the validator is the one to choose
                return self._fit_object(value, objects[0], path)
        return value

    def _fit_kind(
        self, value: Any, allowed: frozenset[str], branches: list[Json], path: tuple[str | int, ...]
    ) -> Any:
        kind = KINDS[type(value)]
        if kind in ("string", "integer", "number") and allowed.isdisjoint(_NUMERIC):
            formats = [branch.get("format") for branch in branches if "string" in kinds(branch)]
            if formats and all(f in _TIMES for f in formats) and _NUMBER.fullmatch(str(value)):
                raise Mismatch(f"expected an ISO 8601 {formats[0]}, got {value!r}", path)
        if kind in allowed:
            return value
        if kind == "string":
            return _parse(value, allowed)
        if kind == "number" and any(branch.get("format") == "decimal" for branch in branches):
            if float(f"{value:.15g}") != value:  # a float is exact to 15 digits
                raise Mismatch(f"{value} may have lost digits, so give it as a string", path)
            return repr(value)
        if kind == "number" and "integer" in allowed and value.is_integer() and abs(value) < 2**53:
            return int(value)
        if kind == "boolean" and not allowed.isdisjoint(_NUMERIC):
            raise Mismatch(f"expected a number, got {value!r}", path)
        if kind == "integer":
            if "number" in allowed and (not self._floats or _exact_as_float(value)):
                return value
            if "string" in allowed:
                return str(value)
            if "number" in allowed:
                raise Mismatch(f"{value} has too many digits for a float", path)
        return value

    def _fit_object(self, value: Json, schema: Json, path: tuple[str | int, ...]) -> Json:
        properties, others = schema.get("properties") or {}, schema.get("additionalProperties")
        fitted = {}
        for key, item in value.items():
            name = match_name(key, properties) if isinstance(key, str) else None
            if name is None and self._closed and "properties" in schema and not others:
                raise Mismatch("unknown key", (*path, key))
            if name is None or (name != key and (name in value or name in fitted)):
                name = key
            fitted[name] = self._fit(item, properties.get(name, others), (*path, name))
        return fitted


def _parse(text: str, allowed: frozenset[str]) -> Any:
    """The value that a string spells, if it is of an allowed type. Otherwise the string."""
    if "integer" in allowed and "number" not in allowed and (whole := _WHOLE.fullmatch(text)):
        return int(whole[1])
    word = text.strip().lower() if len(text) < 10 else ""
    try:
        value = msgspec.json.decode(word if word in ("true", "false") else text)
    except ValueError:
        return text
    kind = KINDS[type(value)]
    return value if kind in allowed or (kind == "integer" and "number" in allowed) else text


def _exact_as_float(number: int) -> bool:
    return abs(number) < 2**1023 and float(number) == number


def _suits(value: Json, schema: Json) -> bool:
    """Whether an object's keys and constants are those of one member of a union."""
    properties = {name.casefold(): sub for name, sub in (schema.get("properties") or {}).items()}
    given = {str(key).casefold(): item for key, item in value.items()}
    return (
        all(name.casefold() in given for name in schema.get("required", ()))
        and (given.keys() <= properties.keys() or bool(schema.get("additionalProperties")))
        and all(
            sub.get("const", given[name]) == given[name]
            for name, sub in properties.items()
            if name in given and isinstance(sub, dict)
        )
    )
