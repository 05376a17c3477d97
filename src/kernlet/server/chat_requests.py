"""Reads a Chat Completions request. Whatever cannot be honoured is refused by name."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgspec

from kernlet import ChatHistory, Image, KernelError, Message, PromptExecutionSettings
from kernlet.server.rejections import Rejection

_Positive = Annotated[int, msgspec.Meta(gt=0)]
_Penalty = Annotated[float, msgspec.Meta(ge=-2, le=2)]

# By OpenAI's name, the setting and the values that it may have.
_SETTINGS: dict[str, tuple[str, Any]] = {
    "max_tokens": ("max_tokens", _Positive),
    "max_completion_tokens": ("max_tokens", _Positive),
    "temperature": ("temperature", Annotated[float, msgspec.Meta(ge=0, le=2)]),
    "top_p": ("top_p", Annotated[float, msgspec.Meta(ge=0, le=1)]),
    "presence_penalty": ("presence_penalty", _Penalty),
    "frequency_penalty": ("frequency_penalty", _Penalty),
    "stop": ("stop", str | list[str]),
    "seed": ("seed", int),
    "logit_bias": ("logit_bias", dict[str, float]),
    "user": ("user", str),
    "response_format": ("response_format", dict[str, Any]),
    "reasoning_effort": ("reasoning_effort", str),
    "parallel_tool_calls": ("parallel_calls", bool),
    "tool_choice": ("function_call_behavior", Literal["auto", "none", "required"]),
}
# Clients send these to ask for what happens anyway.
_NO_CHANGE: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "store": (False,),
    "service_tier": ("auto", "default"),
    "modalities": (["text"],),
    "detail": ("auto",),
    "include_obfuscation": (False,),
}
_CALLING = ("tools", "functions", "function_call", "tool_calls", "tool_call_id")
_OWN_FUNCTIONS = "This server runs its own functions, and takes no tools, calls or results."


@dataclass(frozen=True)
class CompletionRequest:
    model: str
    history: ChatHistory
    settings: PromptExecutionSettings
    stream: bool
    include_usage: bool


class _Fields:
    """An object of the request. A null or empty value is the same as none."""

    def __init__(self, data: dict[str, Any], place: str = "") -> None:
        self._data = {key: value for key, value in data.items() if value not in (None, [], {})}
        self._place = place

    def invalid(self, key: str, problem: object) -> Rejection:
        name = self._place + key
        return Rejection(400, "invalid_value", f"'{name}' is wrong: {problem}", name)

    def take(self, key: str, kind: Any, required: bool = False) -> Any:
        if key not in self._data:
            if required:
                name = self._place + key
                raise Rejection(400, "missing_parameter", f"'{name}' is missing or empty.", name)
            return None
        try:
            return msgspec.convert(self._data.pop(key), kind)
        except msgspec.ValidationError as error:
            raise self.invalid(key, f"{error}.") from None

    def child(self, key: str, data: dict[str, Any] | None) -> "_Fields":
        return _Fields(data or {}, f"{self._place}{key}.")

    def refuse(self, *keys: str) -> None:
        """Refuse these keys, or with none given, all that were not taken."""
        for key, value in self._data.items():
            if (not keys or key in keys) and value not in _NO_CHANGE.get(key, ()):
                name = self._place + key[:100]
                why = f" {_OWN_FUNCTIONS}" * (key in _CALLING)
                raise Rejection(
                    400, "unsupported_parameter", f"'{name}' is not supported.{why}", name
                )


def read_request(body: dict[str, Any]) -> CompletionRequest:
    top = _Fields(body)
    top.refuse(*_CALLING)
    model = top.take("model", str, required=True)
    messages = top.take("messages", list[dict[str, Any]], required=True)
    history = ChatHistory(
        messages=(_message(top.child(f"messages[{n}]", m)) for n, m in enumerate(messages))
    )
    # No client can resume a run, so the kernel's approver decides.
    settings = PromptExecutionSettings.of(
        {"service_id": model, "function_call_behavior": "auto", "on_approval": "ask"}
    )
    for key, (name, kind) in _SETTINGS.items():
        if (value := top.take(key, kind)) is not None:
            try:
                settings = settings.merged(PromptExecutionSettings.of({name: value}))
            except KernelError as error:
                raise top.invalid(key, error) from None
    stream = top.take("stream", bool)
    streaming = top.child("stream_options", top.take("stream_options", dict))
    include_usage = streaming.take("include_usage", bool)
    streaming.refuse()
    top.refuse()
    return CompletionRequest(model, history, settings, bool(stream), bool(include_usage))


def _message(fields: _Fields) -> Message:
    fields.refuse(*_CALLING)
    role = fields.take("role", Literal["system", "developer", "user", "assistant"], required=True)
    refusal = fields.take("refusal", str)
    content = fields.take("content", str | list[dict[str, Any]], required=not refusal) or ""
    fields.refuse()
    if isinstance(content, str):
        return Message(role, (content + (refusal or ""),))
    parts = (_part(fields.child(f"content[{n}]", part)) for n, part in enumerate(content))
    return Message(role, (*parts, *filter(None, [refusal])))


def _part(fields: _Fields) -> str | Image:
    part: str | Image
    if fields.take("type", Literal["text", "image_url"], required=True) == "text":
        part = fields.take("text", str, required=True)
    else:
        image = fields.child("image_url", fields.take("image_url", dict, required=True))
        try:
            part = Image(image.take("url", str, required=True))
        except KernelError:
            raise image.invalid("url", "it is not an http(s) URL or a base64 data URI.") from None
        image.refuse()
    fields.refuse()
    return part
