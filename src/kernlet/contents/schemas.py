"""Reads, walks, tidies and joins JSON Schemas."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

Json = dict[str, Any]

DEFINITIONS = ("$defs", "definitions")
UNIONS = ("anyOf", "oneOf")
# The keywords whose value is one schema, a list of them, or a mapping of names to them.
SINGLE = ("items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else")
_LISTS = (*UNIONS, "allOf", "prefixItems")
_MAPS = ("properties", "patternProperties", "dependentSchemas", *DEFINITIONS)
_DEFS = "#/$defs/"

KINDS: dict[type, str] = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


def kinds(schema: Json) -> set[str]:
    """The JSON types that a schema allows. None means any."""
    if kind := schema.get("type"):
        return {kind} if isinstance(kind, str) else set(kind)
    values = [schema["const"]] if "const" in schema else schema.get("enum", ())
    return {KINDS.get(type(value), "") for value in values} or (
        {"object"} if "properties" in schema else set()
    )


def alternatives(schema: Any, root: Json, seen: set[int] | None = None) -> list[Json]:
    """The members of a union, or the schema alone, with references into `root` followed."""
    seen = set() if seen is None else seen
    if not isinstance(schema, dict) or id(schema) in seen:
        return []
    seen.add(id(schema))
    if isinstance(reference := schema.get("$ref"), str):
        target: Any = root
        for key in reference.split("/")[1:]:
            target = target.get(key, {}) if isinstance(target, dict) else {}
        return alternatives(target, root, seen)
    if "type" not in schema and (options := schema.get("anyOf") or schema.get("oneOf")):
        return [member for option in options for member in alternatives(option, root, seen)]
    return [schema]


def transform(schema: Any, change: Callable[[Json], Json]) -> Any:
    """A copy with `change` applied to each subschema, innermost first.

    It goes by keyword, so a property named `title`, or a default that holds `$ref`, is safe.
    """
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for key, value in schema.items():
        if key in _MAPS and isinstance(value, dict):
            copy[key] = {name: transform(sub, change) for name, sub in value.items()}
        elif key in _LISTS and isinstance(value, list):
            copy[key] = [transform(sub, change) for sub in value]
        elif key in SINGLE:
            copy[key] = transform(value, change)
    return change(copy)


def subschemas(schema: Any) -> Iterator[Json]:
    found: list[Json] = []

    def note(sub: Json) -> Json:
        found.append(sub)
        return sub

    transform(schema, note)
    return iter(found)


def tidy(schema: Json) -> Json:
    """Drop what costs tokens and says nothing, and write definitions in place where that is no
    longer: those used once, and those that refer to nothing."""
    schema = transform(
        schema, lambda sub: {k: v for k, v in sub.items() if k not in ("title", "discriminator")}
    )
    uses = Counter(sub["$ref"] for sub in subschemas(schema) if "$ref" in sub)
    definitions = schema.pop("$defs", {})
    inline = {
        _DEFS + name: body
        for name, body in definitions.items()
        if uses[_DEFS + name] == 1 or not any("$ref" in sub for sub in subschemas(body))
    }

    def expand(sub: Json) -> Json:
        if sub.get("$ref") not in inline:
            return sub
        body: Json = transform(inline[sub.pop("$ref")], expand)
        return body | sub

    schema = transform(schema, expand)
    kept = {n: transform(d, expand) for n, d in definitions.items() if _DEFS + n not in inline}
    return {**schema, "$defs": kept} if kept else schema


def hoist(schema: Json, name: str, definitions: Json) -> Json:
    """Move a schema's definitions into `definitions`, so that it can stand inside another."""
    own = schema.get("$defs")
    if not own:
        return schema
    if any(definitions.get(key, body) != body for key, body in own.items()):
        prefix = f"{name}_"

        def rename(sub: Json) -> Json:
            if str(sub.get("$ref")).startswith(_DEFS):
                sub["$ref"] = _DEFS + prefix + sub["$ref"].removeprefix(_DEFS)
            return sub

        schema = transform(schema, rename)
        own = {prefix + key: body for key, body in schema["$defs"].items()}
    definitions.update(own)
    return {key: value for key, value in schema.items() if key != "$defs"}
