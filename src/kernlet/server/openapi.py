"""The OpenAPI 3.1 document of a kernel's functions."""

import re
from collections.abc import Container, Iterable
from importlib.metadata import version
from urllib.parse import quote

from kernlet import KernelFunction
from kernlet.contents import schemas
from kernlet.contents.schemas import Json

_SCHEMAS = "#/components/schemas/"
_ERROR: Json = {
    "type": "object",
    "properties": {
        "error": {
            "type": "object",
            "properties": {
                "message": {"type": "string"},
                "type": {"type": "string"},
                "param": {"type": ["string", "null"]},
                "code": {"type": "string"},
            },
            "required": ["message", "type", "code"],
        }
    },
    "required": ["error"],
}


def describe(functions: Iterable[KernelFunction]) -> Json:
    paths: Json = {}
    components: Json = {"Error": _ERROR}
    ids: set[str] = set()
    for function in functions:
        about, plugin = function.metadata, function.plugin_name or ""
        ids.add(id := _unused(f"{plugin}_{about.name}", ids))
        arguments = _placed({"additionalProperties": False} | about.input_schema, components)
        result = _placed(about.output_schema, components)
        operation = {
            "operationId": id,
            "tags": [plugin],
            "description": about.description,
            "requestBody": {"required": "required" in arguments} | _content(arguments),
            "responses": {
                "200": {"description": "The function's result."} | _content(result),
                "default": {"description": "A failure."} | _content({"$ref": _SCHEMAS + "Error"}),
            },
        }
        path = f"/functions/{quote(plugin, safe='')}/{quote(about.name, safe='')}"
        paths[path] = {"post": operation}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Kernel functions", "version": version("kernlet")},
        "servers": [{"url": "/"}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _content(schema: Json) -> Json:
    return {"content": {"application/json": {"schema": schema}}}


def _placed(schema: Json, components: Json) -> Json:
    """The schema with its definitions moved, since `#` in a document means the whole document."""
    moved = {}
    for name in schema.get("$defs", ()):
        moved[name] = _unused(re.sub(r"[^A-Za-z0-9._-]", "_", name), components)
        components[moved[name]] = {}

    def redirect(sub: Json) -> Json:
        if (name := str(sub.get("$ref")).removeprefix("#/$defs/")) in moved:
            sub["$ref"] = _SCHEMAS + moved[name]
        return sub

    placed: Json = schemas.transform(schema, redirect)
    components.update({moved[name]: body for name, body in placed.pop("$defs", {}).items()})
    return placed


def _unused(name: str, taken: Container[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate
