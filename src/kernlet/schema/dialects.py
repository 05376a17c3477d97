"""Fits JSON Schemas to what providers accept. What a provider cannot enforce, it is told."""

from collections.abc import Callable
from typing import Any

from kernlet.contents import to_text
from kernlet.schema.structure import DEFINITIONS, Json, subschemas, transform

Takes = Callable[[str, Any], bool]
"""Whether a provider accepts a keyword with this value."""

FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
"""The formats of strings that both OpenAI and Anthropic can enforce."""

_SHAPE = {"type", "properties", "required", "additionalProperties", "items", "anyOf", "$ref"}
_ALWAYS_TAKEN = _SHAPE | {*DEFINITIONS, "description", "enum"}
_SAYS_NOTHING = {"$schema", "$comment", "title", "discriminator"}
_TYPED = {"type", "anyOf", "oneOf", "$ref", "enum", "const"}
_NEVER_CLOSED = {"allOf", "prefixItems", "patternProperties", "not", "if", "dependentSchemas"}


def parameters(schema: Json) -> Json:
    """A tool's parameters as hosted providers want them: one plain object, no bare arrays."""

    def fill(sub: Json) -> Json:
        return {**sub, "items": {}} if "array" in _types(sub) and "items" not in sub else sub

    root: Json = {"properties": {}, **transform(schema, fill), "type": "object"}
    return _tell(root, [key for key in ("anyOf", "oneOf", "allOf", "not", "enum") if key in root])


def restrict(schema: Json, takes: Takes) -> Json:
    """The schema with each keyword that the provider lacks moved into a description."""

    def change(sub: Json) -> Json:
        sub = {key: value for key, value in sub.items() if key not in _SAYS_NOTHING}
        if "oneOf" in sub and "anyOf" not in sub:
            sub["anyOf"] = sub.pop("oneOf")
        if "const" in sub:
            sub["enum"] = [sub.pop("const")]
        sub = _tell(sub, [k for k, v in sub.items() if k not in _ALWAYS_TAKEN and not takes(k, v)])
        if "$ref" in sub and "anyOf" not in sub and any(key[0] != "$" for key in sub):
            sub["anyOf"] = [{"$ref": sub.pop("$ref")}]  # a reference must stand alone
        return sub

    restricted: Json = transform(schema, change)
    return restricted


def closed(schema: Json, takes: Takes, *, all_required: bool) -> Json | None:
    """The schema for constrained decoding, or `None` if that would rule out answers that are meant.

    Objects get no further properties. With `all_required`, an optional property becomes required,
    which is harmless only if it has a default or may be null.
    """
    if schema.get("type") != "object":
        return None
    if not all(_can_close(sub, all_required) for sub in subschemas(schema)):
        return None

    def close(sub: Json) -> Json:
        if "properties" in sub:
            sub["additionalProperties"] = False
            if all_required:
                sub["required"] = list(sub["properties"])
        return sub

    return restrict(transform(schema, close), takes)


def is_recursive(schema: Json) -> bool:
    waiting = {"#": _references({**schema, "$defs": {}, "definitions": {}})}
    for key in DEFINITIONS:
        waiting |= {f"#/{key}/{n}": _references(body) for n, body in schema.get(key, {}).items()}
    while leaves := [name for name, uses in waiting.items() if uses.isdisjoint(waiting)]:
        for name in leaves:
            del waiting[name]
    return bool(waiting)


def _references(schema: Json) -> set[str]:
    return {sub["$ref"] for sub in subschemas(schema) if "$ref" in sub}


def _can_close(sub: Json, all_required: bool) -> bool:
    if _TYPED.isdisjoint(sub) or not _NEVER_CLOSED.isdisjoint(sub):
        return False
    if "array" in _types(sub) and not isinstance(sub.get("items"), dict):
        return False
    if "object" not in _types(sub):
        return True
    properties, required = sub.get("properties"), sub.get("required", ())
    others = sub.get("additionalProperties", not properties)
    if properties is None or others is not False or "anyOf" in sub or "oneOf" in sub:
        return False
    return set(required) <= properties.keys() and all(
        isinstance(body, dict) and (name in required or not all_required or _may_be_idle(body))
        for name, body in properties.items()
    )


def _may_be_idle(schema: Json) -> bool:
    """Whether a model that has nothing to say can still give this a value."""
    options = [schema, *schema.get("anyOf", ())]
    return "default" in schema or any("null" in _types(option) for option in options)


def _types(schema: Any) -> list[Any]:
    kind = schema.get("type") if isinstance(schema, dict) else None
    return kind if isinstance(kind, list) else [kind]


def _tell(schema: Json, keywords: list[str]) -> Json:
    if keywords:
        note = to_text({keyword: schema.pop(keyword) for keyword in keywords})
        schema["description"] = f"{schema.get('description', '')} {note}".lstrip()
    return schema
