"""Typed output: the schema that a model is asked for, and how its answer is read."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import msgspec

from kernlet.errors import ArgumentError, ConfigurationError
from kernlet.schema.coercion import NO_JSON_FORM, Mismatch
from kernlet.schema.references import pointed_at
from kernlet.schema.types import python_type
from kernlet.schema.validation import SchemaType

MAX_REPAIRS = 2

_FENCE = re.compile(r"^```[^\n`]*\n(.*)^```", re.DOTALL | re.MULTILINE)
_OPENING = re.compile(r"[{\[]")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"?|[{}\[\]]', re.DOTALL)


class Output:
    """Providers want an object at the root, so any other type is asked for as `{"value": …}`."""

    def __init__(self, annotation: Any) -> None:
        self._type = annotation if isinstance(annotation, SchemaType) else python_type(annotation)
        schema = dict(self._type.schema)
        if schema.get("description") == NO_JSON_FORM:
            raise ConfigurationError(f"{annotation} has no JSON form, so it cannot be an `output`.")
        definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
        if "$ref" in schema:
            schema = pointed_at(self._type.schema, schema["$ref"])
        self._wrapped = "properties" not in schema
        if self._wrapped:
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
        self.schema: dict[str, Any] = schema | definitions

    def read(self, text: str) -> Any:
        """The value in an answer, or `Mismatch`."""
        try:
            try:
                value = _parse(text)
            except ValueError as error:
                return self._read_in_prose(text, error)
            return self._convert(value)
        except (ArgumentError, RecursionError) as error:
            raise Mismatch(str(error)) from None

    def _convert(self, value: Any) -> Any:
        if self._wrapped and isinstance(value, dict) and value.keys() == {"value"}:
            value = value["value"]
        return self._type.convert(value)

    def _read_in_prose(self, text: str, error: ValueError) -> Any:
        """The one value in it that fits. With two, nothing says which is the answer."""
        fitting: list[tuple[Any, Any]] = []
        problem = Mismatch(f"it is not JSON ({error})")
        for found in _values_in(text):
            try:
                if not fitting or found != fitting[0][0]:
                    fitting.append((found, self._convert(found)))
            except Mismatch as mismatch:
                problem = mismatch
            if len(fitting) > 1:
                raise Mismatch("it holds more than one JSON value that fits")
        if not fitting:
            raise problem
        return fitting[0][1]


def _parse(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except ValueError:
        if fenced := _FENCE.search(text):
            return _parse(fenced[1])
        raise


def _values_in(text: str) -> Iterator[Any]:
    """The outermost objects and arrays. A part of a broken one is never taken for the whole.

    An array counts only at the start of a line or after a colon, where it is no footnote.
    """
    position = 0
    while opening := _OPENING.search(text, position):
        start, depth = opening.end() - 1, 0
        for token in _TOKEN.finditer(text, start):
            depth += (token[0] in "{[") - (token[0] in "}]")
            if not depth:
                break
        if depth:
            return
        position = token.end()
        before = text[max(0, start - 80) : start].rstrip(" `*")
        if text[start] == "{" or not before or before[-1] in ":\n":
            with contextlib.suppress(ValueError):
                yield msgspec.json.decode(text[start:position])


def repair_request(problem: Mismatch) -> str:
    return f"That answer does not fit the schema: {problem}. Reply with the corrected JSON only."
