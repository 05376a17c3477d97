"""A document's operations, in one shape whatever its version."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from kernlet.errors import DocumentError
from kernlet.plugins.openapi import swagger
from kernlet.plugins.openapi.reading import part, text
from kernlet.plugins.web import is_json
from kernlet.schema.references import References
from kernlet.schema.structure import Json

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
PLACEHOLDER = re.compile(r"{([^{}]+)}")

_STYLES = {"path": "simple", "query": "form", "header": "simple", "cookie": "form"}
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}


@dataclass(frozen=True, slots=True)
class Input:
    """A parameter, a field of the body (`location` is "body"), or the whole body ("whole")."""

    name: str
    location: str
    schema: Any = None
    required: bool = False
    description: str = ""
    style: str = "form"
    explode: bool = True
    media_type: str = ""

    @property
    def delimiter(self) -> str:
        return _DELIMITERS.get(self.style, ",")


@dataclass(frozen=True, slots=True)
class Body:
    media_type: str
    schema: Any
    required: bool
    description: str
    encoding: Json

    @property
    def kind(self) -> str:
        """`FORM`, `MULTIPART`, "json" or "raw"."""
        bare = self.media_type.partition(";")[0].strip().lower()
        return bare if bare in (FORM, MULTIPART) else "json" if is_json(bare) else "raw"

    def field(self, name: str, schema: Any = None, required: bool = False) -> Input:
        encoding = part(self.encoding, name, dict)
        style, explode = _style(encoding, "form")
        media_type = text(encoding, "contentType").partition(",")[0]
        return Input(name, "body", schema, required, "", style, explode, media_type)


@dataclass(slots=True)
class Entry:
    """An operation that has been found, and not yet read."""

    method: str
    path: str
    raw: Json = field(repr=False)
    item: Json = field(repr=False)
    name: str = ""

    @property
    def tags(self) -> list[str]:
        tags = self.raw.get("tags") or []
        return list(map(str, tags if isinstance(tags, list) else [tags]))


@dataclass(frozen=True, slots=True)
class Operation:
    name: str
    method: str
    path: str
    description: str
    parameters: list[Input]
    body: Body | None
    accept: str
    output: Any
    servers: list[Any]
    security: list[Json]


def find_operations(references: References) -> list[Entry]:
    """Each has a name of its own, which does not depend on which of them are chosen."""
    root = references.root
    version = text(root, "openapi") or text(root, "swagger")
    if not version:
        raise DocumentError("This is not an OpenAPI document: it has no 'openapi' or 'swagger'.")
    if not re.match(r"[23](\.|$)", version):
        raise DocumentError(f"Version {version} is not supported. Versions 2.0, 3.0 and 3.1 are.")
    entries = []
    paths = part(root, "paths", dict)
    for path in (path for path in paths if not path.startswith("x-")):
        item = part({path: references.follow(paths[path])}, path, dict)
        for key in item:
            if key.lower() in METHODS:
                entries.append(Entry(key.upper(), path, part(item, key, dict), item))
    taken: set[str] = set()
    counts: Counter[str] = Counter()
    for entry in sorted(entries, key=lambda entry: not text(entry.raw, "operationId")):
        entry.name = stem = text(entry.raw, "operationId") or _generated_name(entry)
        while entry.name in taken:
            counts[stem] += 1
            entry.name = f"{stem}_{counts[stem] + 1}"
        taken.add(entry.name)
    return entries


def _generated_name(entry: Entry) -> str:
    words = re.findall(r"[^\W_]+", PLACEHOLDER.sub(r" by \1 ", entry.path))
    return "_".join([entry.method.lower(), *words])


def read_operation(entry: Entry, references: References) -> Operation:
    root, raw = references.root, entry.raw
    declared = {}
    for given in (*part(entry.item, "parameters", list), *part(raw, "parameters", list)):
        parameter = references.follow(given)
        if not isinstance(parameter, dict) or not text(parameter, "name") or "in" not in parameter:
            raise DocumentError("A parameter needs 'name' and 'in'.")
        name, location = text(parameter, "name"), text(parameter, "in")
        declared[location, name.lower() if location == "header" else name] = parameter
    raw = raw | {"parameters": list(declared.values())}
    if "openapi" not in root:
        raw = swagger.upgrade(raw, references)
    in_path = dict.fromkeys(PLACEHOLDER.findall(entry.path))
    inputs = [_input(parameter) for parameter in raw["parameters"]]
    inputs = [each for each in inputs if each.location != "path" or each.name in in_path]
    known = {each.name for each in inputs if each.location == "path"}
    forgotten = (name for name in in_path if name not in known)
    inputs += [_input({"name": n, "in": "path", "schema": {"type": "string"}}) for n in forgotten]
    said = dict.fromkeys(filter(None, (text(raw, "summary"), text(raw, "description"))))
    replies = _success(raw, references)
    offered = sorted(replies, key=_preference)
    as_json = offered and is_json(offered[0])
    return Operation(
        entry.name,
        entry.method,
        entry.path,
        "\n".join(said) or text(entry.item, "summary") or f"{entry.method} {entry.path}",
        inputs,
        _body(references.follow(part(raw, "requestBody", dict)), references),
        ", ".join(map(_sendable, offered[:1] if as_json else offered)),
        part(replies, offered[0], dict).get("schema") if as_json else None,
        part(raw, "servers", list)
        or part(entry.item, "servers", list)
        or part(root, "servers", list),
        list(_security(raw, references)),
    )


def _input(raw: Json) -> Input:
    name, location = text(raw, "name"), text(raw, "in")
    if location not in _STYLES:
        raise DocumentError(f"Parameter '{name}' is in '{location}', not {', '.join(_STYLES)}.")
    content = part(raw, "content", dict)
    media_type = next(iter(content), "")
    schema = (part(content, media_type, dict) if content else raw).get("schema")
    required = location == "path" or raw.get("required") in (True, "true")
    style, explode = _style(raw, _STYLES[location])
    return Input(
        name, location, schema, required, text(raw, "description"), style, explode, media_type
    )


def _style(raw: Json, default: str) -> tuple[str, bool]:
    style = text(raw, "style") or default
    return style, raw.get("explode", style == "form") in (True, "true")


def _body(raw: Any, references: References) -> Body | None:
    content = part(raw, "content", dict) if isinstance(raw, dict) else {}
    if not content:
        return None
    media_type = min(content, key=_preference)
    media = part(content, media_type, dict)
    schema = media.get("schema")
    if "*" in media_type:
        shape = references.follow(schema)
        opaque = not isinstance(shape, dict) or shape.get("format") == "binary"
        wants_json = is_json(media_type) or (media_type.startswith("*/") and not opaque)
        other = "text/plain" if media_type.startswith("text/") else "application/octet-stream"
        media_type = "application/json" if wants_json else other
    required = raw.get("required") in (True, "true")
    encoding = part(media, "encoding", dict)
    return Body(_sendable(media_type), schema, required, text(raw, "description"), encoding)


def _sendable(media_type: str) -> str:
    """A media type goes into a header."""
    if not media_type.strip().replace("\t", " ").isprintable():
        raise DocumentError(f"The media type {media_type!r} has a control character. Remove it.")
    return media_type.strip()


def _preference(media_type: str) -> int:
    bare = media_type.partition(";")[0].strip().lower()
    ranks = (bare == "application/json", is_json(bare), bare == FORM, bare == MULTIPART, True)
    return ranks.index(True)


def _success(raw: Json, references: References) -> Json:
    """The content of the first successful response that has any."""
    responses = part(raw, "responses", dict)
    codes = sorted(code for code in responses if code.startswith("2"))
    for code in codes or responses.keys() & {"default"}:
        response = references.follow(responses[code])
        if isinstance(response, dict) and (content := part(response, "content", dict)):
            return content
    return {}


def _security(raw: Json, references: References) -> Iterator[Json]:
    """The schemes that an operation asks for, or else all that the document has."""
    root = references.root
    schemes = part(part(root, "components", dict), "securitySchemes", dict)
    schemes = schemes or part(root, "securityDefinitions", dict)
    options = part(raw, "security", list) or part(root, "security", list)
    names = [name for option in options if isinstance(option, dict) for name in option]
    for name in names or schemes:
        if isinstance(scheme := references.follow(schemes.get(name)), dict):
            yield scheme
