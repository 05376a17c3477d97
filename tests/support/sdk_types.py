"""Checks requests against the types in the vendors' own SDKs. An unknown key is a fault."""

import collections.abc
import functools
import json
import types
from typing import Any, Literal, Union, get_args, get_origin

from typing_extensions import get_type_hints, is_typeddict


@functools.cache
def _fields(kind):
    marked = get_type_hints(kind, include_extras=True)
    required = {
        name for name, hint in marked.items() if str(get_origin(hint)).endswith(".Required")
    }
    return get_type_hints(kind), required


def faults(value, kind, place="body"):
    """Where a JSON value departs from a `TypedDict`, or a type within one."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return min((faults(value, option, place) for option in arguments), key=len)
    if is_typeddict(kind) and isinstance(value, dict):
        fields, required = _fields(kind)
        found = [f"{place} lacks {name}" for name in required - value.keys()]
        found += [f"{place} has no {name}" for name in value.keys() - fields.keys()]
        for name in value.keys() & fields.keys():
            found += faults(value[name], fields[name], f"{place}.{name}")
        return found
    if origin in (dict, collections.abc.Mapping) and isinstance(value, dict):
        return [f for key, v in value.items() for f in faults(v, arguments[1], f"{place}.{key}")]
    if origin not in (None, Literal, dict) and isinstance(value, list):
        return [f for at, v in enumerate(value) for f in faults(v, arguments[0], f"{place}[{at}]")]
    fits = (
        kind in (Any, object, type(value))
        or (origin is Literal and value in arguments)
        or (kind is float and type(value) is int)
    )
    return [] if fits else [f"{place} is not {kind}"]


def chat_completions(body):
    from openai.types.chat import CompletionCreateParams

    return faults(body, CompletionCreateParams)


def responses(body):
    from openai.types.responses import ResponseCreateParams

    return faults(body, ResponseCreateParams)


def messages(body):
    from anthropic.types import MessageCreateParams

    # The SDK has dropped these, which models before Claude 4.7 still take.
    known = {k: v for k, v in body.items() if k not in ("temperature", "top_p", "top_k")}
    return faults(known, MessageCreateParams)


def generate_content(body):
    import pydantic
    from google.genai import types as genai

    kinds = {
        "contents": list[genai.Content],
        "systemInstruction": genai.Content,
        "tools": list[genai.Tool],
        "toolConfig": genai.ToolConfig,
        "generationConfig": genai.GenerationConfig,
    }
    found = [f"body has no {name}" for name in body.keys() - kinds.keys()]
    for name in body.keys() & kinds.keys():
        try:
            pydantic.TypeAdapter(kinds[name]).validate_json(json.dumps(body[name]))
        except pydantic.ValidationError as error:
            found.append(str(error))
    return found
