"""OpenAI's Chat Completions, which most other servers speak too."""

from typing import Any, Unpack

from kernlet.connectors.base import (
    Connection,
    HttpService,
    Reporter,
    Vendor,
    each_once,
    raw,
    tools_once,
)
from kernlet.connectors.http import encode
from kernlet.connectors.names import wire_name
from kernlet.connectors.openai_chat_replies import ChatDecoder
from kernlet.contents import Emit, FunctionCall, Image, Message, Native
from kernlet.services import ChatRequest, Reply, Tool
from kernlet.settings import DEFAULT_SETTINGS, PromptExecutionSettings

Json = dict[str, Any]

OPENAI = Vendor("openai", "https://api.openai.com/v1", ("OPENAI_API_KEY",), "OPENAI_BASE_URL")

_WIRE_NAMES = {
    "max_tokens": "max_tokens",
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "presence_penalty": "presence_penalty",
    "frequency_penalty": "frequency_penalty",
    "stop": "stop",
    "seed": "seed",
    "choices": "n",
    "logit_bias": "logit_bias",
    "user": "user",
    "reasoning_effort": "reasoning_effort",
}


class OpenAIChat(HttpService):
    """A chat model at OpenAI, or at any compatible server that `base_url` names."""

    vendor = OPENAI

    def __init__(self, model: str, **connection: Unpack[Connection]) -> None:
        super().__init__(model, **connection)
        self._codec = ChatCodec(model, f"chat:{self._endpoint.host}", self._report)

    async def complete(self, request: ChatRequest, emit: Emit | None = None) -> Reply:
        body = self._codec.encode(request, stream=emit is not None)
        return await self._endpoint.post(
            "/chat/completions", body, lambda: self._codec.decoder(request), emit
        )


class ChatCodec:
    """The format with no I/O. `origin` names the server, which alone gets its native data back."""

    def __init__(self, model: str, origin: str, report: Reporter) -> None:
        self._model, self._origin, self._report = model, origin, report

    def decoder(self, request: ChatRequest) -> ChatDecoder:
        return ChatDecoder(request.tools, self._origin)

    def encode(self, request: ChatRequest, stream: bool) -> Json:
        """The body of a request. Parts of it are `msgspec.Raw`."""
        body: Json = {
            "model": self._model,
            "messages": each_once(request.messages, self._origin, self._message),
        }
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        settings = request.settings
        if request.tools:
            body["tools"] = tools_once(request.tools, "chat", _tool)
            if request.tool_choice != "auto":
                body["tool_choice"] = _tool_choice(request)
            if settings.parallel_calls is not None:
                body["parallel_tool_calls"] = settings.parallel_calls
        if settings is not DEFAULT_SETTINGS:
            body |= self._settings(settings)
        return body

    def _settings(self, settings: PromptExecutionSettings) -> Json:
        body = {
            key: value
            for name, key in _WIRE_NAMES.items()
            if (value := getattr(settings, name)) not in (None, (), {})
        }
        if self._origin == "chat:api.openai.com":
            if "max_tokens" in body:
                body["max_completion_tokens"] = body.pop("max_tokens")
            if body.pop("top_k", None) is not None:
                self._report.dropped("top_k")
        if settings.response_format == "json":
            body["response_format"] = {"type": "json_object"}
        elif isinstance(settings.response_format, dict):
            schema = {"name": "response", "schema": settings.response_format}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if settings.cache:
            self._report.dropped("cache")
        return body | (settings.extra or {})

    def _message(self, message: Message) -> Any:
        if output := message.output:
            return raw({"role": "tool", "tool_call_id": output.call_id, "content": output.text})
        # A prompt may hold a tool message that answers no call, which no server would take.
        role = "user" if message.role == "tool" else message.role
        wire: Json = {"role": role, "content": message.text}
        if len(message.parts) == 1 and type(message.parts[0]) is str:
            return raw(wire)
        if any(type(part) is Image for part in message.parts):
            wire["content"] = [_part(p) for p in message.parts if isinstance(p, str | Image)]
        native: Json = {}
        for part in message.parts:
            if type(part) is Native and part.origin == self._origin:
                native |= part.data
        extras = native.pop("calls", {})
        field = native.pop("reasoning_field", None)
        if calls := message.calls:
            wire["content"] = wire["content"] or None
            wire["tool_calls"] = [_call(call, extras.get(call.id)) for call in calls]
            # Thinking models need the reasoning behind a call; some refuse it in other turns.
            if field and "reasoning_details" not in native:
                wire[field] = message.reasoning
        return raw(wire | native)


def _part(part: str | Image) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": part.url}}


def _call(call: FunctionCall, extra: Any) -> Json:
    # Arguments that did not parse go back as {}, since servers that parse them would refuse.
    function = {"name": wire_name(call.name), "arguments": encode(call.arguments).decode()}
    wire = {"id": call.id, "type": "function", "function": function}
    return wire | {"extra_content": extra} if extra else wire


def _tool(tool: Tool) -> Json:
    name = wire_name(tool.name)
    function = {"name": name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _tool_choice(request: ChatRequest) -> str | Json:
    if request.tool_choice == "required" and len(request.tools) == 1:
        (tool,) = request.tools
        return {"type": "function", "function": {"name": wire_name(tool.name)}}
    return request.tool_choice
