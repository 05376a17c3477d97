"""Which kinds of value a JSON Schema allows."""

from typing import Any

from kernlet.contents.schemas import Json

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
