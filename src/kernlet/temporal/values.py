"""How values and settings cross from one process to another."""

import json
from collections.abc import Mapping
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from kernlet import (
    ArgumentError,
    ChatHistory,
    Image,
    KernelArguments,
    KernelFunction,
    KernelPlugin,
    PromptExecutionSettings,
)
from kernlet.contents.values import to_plain
from kernlet.functions.coercion import Mismatch
from kernlet.settings import SettingsLike


class Value(msgspec.Struct, array_like=True):
    """The kind stands outside the data, so that no value can pass for a history."""

    kind: Literal["text", "json", "history", "image", "variables"]
    data: str

    @classmethod
    def of(cls, value: Any) -> "Value":
        if type(value) is str and value.isprintable():
            return cls("text", value)
        if isinstance(value, ChatHistory):
            return cls("history", value.to_json())
        if isinstance(value, Image):
            return cls("image", value.url)
        if isinstance(value, KernelArguments):
            return cls("variables", msgspec.json.encode(pack(value)).decode())
        if isinstance(value, bytes | bytearray):
            raise ArgumentError("Bytes cannot cross to another machine. Pass text, or an address.")
        return cls("json", json.dumps(to_plain(value)))

    def read(self) -> Any:
        match self.kind:
            case "history":
                return ChatHistory.from_json(self.data)
            case "image":
                return Image(self.data)
            case "variables":
                return unpack(msgspec.json.decode(self.data, type=dict[str, Value]))
            case "json":
                return json.loads(self.data)
        return self.data

    def as_result_of(self, function: KernelFunction) -> Any:
        """The value as the type that the function says it returns, or else as plain data."""
        value, returns = self.read(), getattr(function, "returns", None)
        if returns is None or self.kind not in ("text", "json"):
            return value
        try:
            restored = returns.convert(value)
        except Mismatch:
            return value
        return restored if to_plain(restored) == value else value


def pack(values: Mapping[str, Any]) -> dict[str, Value]:
    return {name: Value.of(value) for name, value in values.items()}


def unpack(values: Mapping[str, Value]) -> KernelArguments:
    return KernelArguments({name: value.read() for name, value in values.items()})


def names_of(selection: Any) -> Any:
    """Functions and plugins by name, since only the workers have them."""
    if selection is None:
        return None
    names = []
    for item in selection:
        if not isinstance(item, str | KernelFunction | KernelPlugin):
            raise ArgumentError(
                f"Name the function {item!r} as 'Plugin.name', as the workers have it."
            )
        names.append(getattr(item, "qualified_name", None) or getattr(item, "name", item))
    return tuple(names)


def pack_settings(settings: SettingsLike) -> dict[str, Any]:
    chosen = PromptExecutionSettings.of(settings)
    if behavior := chosen.function_call_behavior:
        named = replace(
            behavior, functions=names_of(behavior.functions), exclude=names_of(behavior.exclude)
        )
        chosen = replace(chosen, function_call_behavior=named)
    return {key: value for key, value in asdict(chosen).items() if value is not None}


def unpack_settings(fields: dict[str, Any]) -> PromptExecutionSettings:
    return msgspec.convert(fields, PromptExecutionSettings, str_keys=True)
