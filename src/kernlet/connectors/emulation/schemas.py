"""Rewrites JSON Schemas for use inside a larger schema or a grammar."""

from collections.abc import Callable
from typing import Any

Json = dict[str, Any]

_BY_NAME = ("properties", "patternProperties", "$defs", "definitions")
_NESTED = ("items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not")
DEFINITIONS = ("$defs", "definitions")


def rewrite(schema: Any, change: Callable[[Json], Json]) -> Any:
    """A copy with `change` applied to the schema and each one in it, innermost first."""
    if isinstance(schema, list):
        return [rewrite(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for key in schema.keys() & _BY_NAME:
        copy[key] = {name: rewrite(inner, change) for name, inner in schema[key].items()}
    for key in schema.keys() & _NESTED:
        copy[key] = rewrite(schema[key], change)
    return change(copy)


def hoist(schema: Json, name: str) -> Json:
    """Entries for a larger schema's `$defs`: this schema as `name`, and its own definitions."""

    def repoint(node: Json) -> Json:
        target = node.get("$ref")
        if not isinstance(target, str) or not target.startswith("#"):
            return node
        head, _, rest = target[2:].partition("/")
        tail = f"_{rest}" if head in DEFINITIONS else target[1:]
        return node | {"$ref": f"#/$defs/{name}{tail}"}

    root = rewrite(schema, repoint)
    own = {f"{name}_{key}": inner for at in DEFINITIONS for key, inner in root.pop(at, {}).items()}
    return {name: root} | own
