"""Typed output: the schema that a model is asked for, and how its answer is read."""

import re
from typing import Any

import msgspec

from kernlet.errors import ArgumentError
from kernlet.schema.coercion import Mismatch
from kernlet.schema.references import pointed_at
from kernlet.schema.types import python_type
from kernlet.schema.validation import SchemaType

MAX_REPAIRS = 2

_FENCE = re.compile(r"^```[^\n`]*\n(.*)^```", re.DOTALL | re.MULTILINE)


class Output:
    """Providers want an object at the root, so any other type is asked for as `{"value": …}`."""

    def __init__(self, annotation: Any) -> None:
        self._type = annotation if isinstance(annotation, SchemaType) else python_type(annotation)
        schema = dict(self._type.schema)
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
            value = _parse(text)
            if self._wrapped and isinstance(value, dict) and value.keys() == {"value"}:
                value = value["value"]
            return self._type.convert(value)
        except (ArgumentError, RecursionError) as error:
            raise Mismatch(str(error)) from None


def _parse(text: str) -> Any:
    try:
        return msgspec.json.decode(text)
    except ValueError as error:
        if fenced := _FENCE.search(text):
            return _parse(fenced[1])
        raise Mismatch(f"it is not JSON ({error})") from None


def repair_request(problem: Mismatch) -> str:
    return f"That answer does not fit the schema: {problem}. Reply with the corrected JSON only."
