"""How settings, and the functions that they name, cross from one process to another."""

from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from kernlet import ArgumentError, KernelFunction, KernelPlugin, PromptExecutionSettings
from kernlet.settings import SettingsLike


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
