"""Writes a request's body: JSON, a form, multipart, text or bytes."""

import base64
import mimetypes
import re
import secrets
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import msgspec

from kernlet.contents import to_text
from kernlet.errors import FunctionError
from kernlet.functions.types import ValueType
from kernlet.plugins.openapi import styles
from kernlet.plugins.openapi.operations import FORM, MULTIPART, Body, Input
from kernlet.plugins.web import fits_header, is_json

_OCTETS = "application/octet-stream"
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?((?:;[\w-]+=[^;,]*)*);base64,", re.ASCII)


@dataclass(frozen=True)
class Uploadable:
    """A type that takes bytes too. They travel as a data URL, which a schema can check."""

    inner: ValueType

    @property
    def schema(self) -> dict[str, Any]:
        return self.inner.schema

    def convert(self, value: Any) -> Any:
        return self.inner.convert(_as_data_urls(value))


def _as_data_urls(value: Any) -> Any:
    if isinstance(value, bytes | bytearray):
        return f"data:{getattr(value, 'media_type', '')};base64,{base64.b64encode(value).decode()}"
    if isinstance(value, list | tuple):
        return [_as_data_urls(item) for item in value]
    if isinstance(value, dict):
        return {key: _as_data_urls(item) for key, item in value.items()}
    return value


def encode(
    body: Body, value: Any, files: Collection[str], fixed: Collection[str]
) -> tuple[str, bytes]:
    """The content type and the bytes.

    Args:
        files: The names of the fields that are files. The empty name stands for the whole body.
        fixed: The names of fields that no other field may spread into.
    """
    if body.kind == "json":
        return body.media_type, msgspec.json.encode(value)
    if body.kind == "raw":
        if "" in files:
            return body.media_type, _file(value, "body")[2]
        charset = "" if ";" in body.media_type else "; charset=utf-8"
        return body.media_type + charset, to_text(value).encode()
    if not isinstance(value, dict):
        raise FunctionError("The body is a form, so it must be an object.")
    fields = [(body.field(name), item) for name, item in value.items() if item is not None]
    if body.kind == FORM:
        return FORM, "&".join(spread(fields, fixed)).encode()
    boundary = secrets.token_hex(16)
    parts = (part for field, item in fields for part in _parts(field, item, field.name in files))
    data = b"".join(f"--{boundary}\r\n".encode() + part + b"\r\n" for part in parts)
    return f"{MULTIPART}; boundary={boundary}", data + f"--{boundary}--\r\n".encode()


def spread(
    values: list[tuple[Input, Any]],
    reserved: Collection[str],
    escape: styles.Escape = styles.escape,
) -> Iterator[str]:
    """Each `name=value`. An object's keys become names, so they must not take a reserved one."""
    folded = {name.casefold() for name in reserved}
    for input, value in values:
        for name, item in styles.pairs(input, value, escape):
            if name != input.name and name.partition("[")[0].casefold() in folded - {
                input.name.casefold()
            }:
                raise FunctionError(f"'{input.name}' may not have the key '{name}'.")
            yield f"{escape(name).replace('=', '%3D')}={item}"


def _parts(field: Input, value: Any, is_file: bool) -> Iterator[bytes]:
    declared = (
        field.media_type if fits_header(field.media_type) and "*" not in field.media_type else ""
    )
    if isinstance(value, list) and not is_json(declared) and not field.explode and not is_file:
        value = field.delimiter.join(map(to_text, value))
    for item in value if isinstance(value, list) and not is_json(declared) else [value]:
        head = f'Content-Disposition: form-data; name="{_quoted(field.name)}"'
        if is_file and isinstance(item, str):
            given, name, data = _file(item, field.name)
            kind = given or declared or _OCTETS
            name = name or field.name + ((given and mimetypes.guess_extension(given)) or "")
            head += f'; filename="{_quoted(name)}"'
        elif is_json(declared) or isinstance(item, dict | list):
            kind, data = declared or "application/json", msgspec.json.encode(item)
        else:
            kind, data = declared, to_text(item).encode()
        head += f"\r\nContent-Type: {kind}" if kind else ""
        yield f"{head}\r\n\r\n".encode() + data


def _quoted(name: str) -> str:
    return re.sub(r'[\x00-\x1f"\\]', lambda found: styles.escape(found[0]), name)


def _file(text: str, field: str) -> tuple[str, str, bytes]:
    """The media type and the name, where they are given, and the bytes."""
    if (url := _DATA_URL.match(text)) is None:
        return "", "", text.encode()
    name = unquote(found[1]) if (found := re.search(";name=([^;]*)", url[2])) else ""
    try:
        data = base64.b64decode("".join(text[url.end() :].split()), validate=True)
    except ValueError:
        raise FunctionError(f"The data URL of '{field}' is not valid base64.") from None
    return url[1] or "", re.split(r"[/\\]", name)[-1].lstrip("."), data
