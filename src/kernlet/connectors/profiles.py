"""What a model accepts, as data. Connectors read it to shape each request."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import msgspec
from msgspec.structs import asdict, replace

from kernlet.errors import ConfigurationError, suggest
from kernlet.schema.dialects import SchemaDialect
from kernlet.settings import Effort, PromptExecutionSettings

MediaKind = Literal["image", "pdf", "audio", "video"]


class ModelProfile(msgspec.Struct, frozen=True, kw_only=True, repr_omit_defaults=True):
    """What one model accepts. Every chat connector has one, as `service.profile`.

    A connector finds it from the model's name. For a model that it does not know, pass `profile=`:
    the name of a known model that is like it, a dict of the fields to change, or a whole profile.

        OpenAIChat("acme-large", profile={"efforts": ["low", "high"], "context_window": 64_000})

    Attributes:
        api: Which of OpenAI's APIs to use. `"auto"` is Chat Completions, except for a request that
            needs Responses: one with functions while the model reasons, or at the effort `max`.
        context_window: The most tokens in a request, if that is known.
        max_output_tokens: The most tokens in a reply, if that is known.
        media: What it can be sent besides text and text documents, if that is known.
        efforts: Its values of `reasoning_effort`. It is empty if the model does not reason, and
            `None` if any value is passed on.
        default_effort: The effort at which it reasons when none is asked for.
        thinking: Whether Claude or Gemini is given the effort itself, or a budget of tokens.
        thinking_off: The type of `thinking` that stops a Claude which thinks unless it is told.
        opens_thinking: Its chat template writes `<think>`, so that a reply has only `</think>`.
        resends_reasoning: Every earlier reply must go back with its reasoning.
        refused: The settings that it never takes.
        refused_while_reasoning: The settings that it takes only when it does not reason.
        long_cache: It can keep a prompt cached for a day.
        required_call: It can be made to call a function.
        max_tools: The most functions that it can be offered.
        schema: The schemas that its answer can be held to, or `None` if it must be asked in words.
        schema_with_tools: It can still call functions while its answer is held to a format.
        one_system_message: Its chat template takes one system message, at the start.
    """

    api: Literal["auto", "chat", "responses"] = "chat"
    context_window: int | None = None
    max_output_tokens: int | None = None
    media: tuple[MediaKind, ...] | None = None
    efforts: tuple[Effort, ...] | None = None
    default_effort: Effort = "none"
    thinking: Literal["effort", "budget"] = "effort"
    thinking_off: str | None = None
    opens_thinking: bool = False
    resends_reasoning: bool = False
    refused: tuple[str, ...] = ()
    refused_while_reasoning: tuple[str, ...] = ()
    long_cache: bool = False
    required_call: bool = True
    max_tools: int | None = None
    schema: SchemaDialect | None = SchemaDialect()
    schema_with_tools: bool = True
    one_system_message: bool = False

    def reasons(self, settings: PromptExecutionSettings) -> bool:
        """Whether the model reasons under these settings."""
        if self.efforts == ():
            return False
        if (settings.reasoning_effort or self.default_effort) != "none":
            return True
        return settings.reasoning_effort == "none" and "none" not in (self.efforts or ["none"])

    def refuses(self, settings: PromptExecutionSettings) -> tuple[str, ...]:
        """The names of the settings that must be left out of a request with these."""
        if self.efforts == ():
            return (*self.refused, "reasoning_effort")
        if self.efforts == ("none",) and settings.reasoning_effort != "none":
            return (*self.refused, "reasoning_effort")  # it can only be told not to reason
        if self.reasons(settings):
            return self.refused + self.refused_while_reasoning
        return self.refused


ProfileLike = ModelProfile | Mapping[str, Any] | str | None


def chosen_profile(
    given: ProfileLike, model: str, known: Callable[[str], ModelProfile]
) -> ModelProfile:
    """A connector's `profile=` option as a profile. `known` gives one by a model's name."""
    if given is None or isinstance(given, str):
        return known(given or model)
    if isinstance(given, ModelProfile):
        base, changes = given, asdict(given)
    elif isinstance(given, Mapping):
        base, changes = known(model), dict(given)
        if base.schema and isinstance(changes.get("schema"), Mapping):
            changes["schema"] = {**asdict(base.schema), **changes["schema"]}
    else:
        raise ConfigurationError(
            f"A profile is a model's name, a dict or a ModelProfile, not a {type(given).__name__}."
        )
    return replace(base, **{name: _checked(name, value) for name, value in changes.items()})


def fixes_api(given: ProfileLike) -> bool:
    """Whether a `profile=` option names one API, so that no server's reply may change it."""
    if isinstance(given, ModelProfile):
        return given.api != "auto"
    return isinstance(given, Mapping) and given.get("api", "auto") != "auto"


def _checked(name: str, value: Any) -> Any:
    types = {field.name: field.type for field in msgspec.structs.fields(ModelProfile)}
    if name not in types:
        raise ConfigurationError(f"A profile has no field '{name}'.{suggest(str(name), types)}")
    try:
        value = msgspec.convert(value, types[name])
    except msgspec.ValidationError as error:
        raise ConfigurationError(f"A profile's {name} cannot be {value!r}: {error}.") from None
    if name in ("refused", "refused_while_reasoning"):
        settings = PromptExecutionSettings.__struct_fields__
        for setting in value:
            if setting not in settings:
                hint = suggest(setting, settings)
                raise ConfigurationError(f"A profile cannot refuse '{setting}'.{hint}")
    return value
