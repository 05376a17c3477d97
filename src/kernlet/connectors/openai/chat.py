"""OpenAI's Chat Completions, which most other servers speak too."""

from collections.abc import Sequence
from typing import Any, Unpack

from msgspec.structs import replace

from kernlet.connectors import turns
from kernlet.connectors.base import (
    Connection,
    HttpService,
    Reporter,
    check_tool_count,
    each_once,
    raw,
    tools_once,
)
from kernlet.connectors.names import wire_id, wire_name
from kernlet.connectors.openai.chat_replies import ChatDecoder
from kernlet.connectors.openai.models import MAX_TOOLS, openai_model, schema_format
from kernlet.connectors.openai.presets import ANY_SERVER, OPENAI, PRESETS, Dialect, dialect_at
from kernlet.connectors.translation import check_cache, translate, with_extra
from kernlet.contents import Emit, FunctionCall, Image, Message, Native
from kernlet.errors import ConfigurationError, suggest
from kernlet.schema import dialects
from kernlet.schema.structure import Json
from kernlet.services import ChatRequest, Reply, Tool
from kernlet.settings import DEFAULT_SETTINGS, PromptExecutionSettings
from kernlet.transport.endpoint import encode

_ACKNOWLEDGEMENT = Message("assistant", ("OK.",))


class ChatCompletions(HttpService):
    _codec: "ChatCodec"

    async def complete(self, request: ChatRequest, emit: Emit | None = None) -> Reply:
        body = self._codec.encode(request, stream=emit is not None)
        return await self._endpoint.post(
            "/chat/completions", body, lambda: self._codec.decoder(request), emit
        )


class OpenAIChat(ChatCompletions):
    """A chat model at OpenAI, or at any compatible server that `base_url` names.

    Args:
        preset: A known server, such as `"ollama"`. It brings an address, the variable that holds
            its key, and the ways in which that server differs.
    """

    vendor = OPENAI.vendor

    def __init__(
        self, model: str, *, preset: str | None = None, **connection: Unpack[Connection]
    ) -> None:
        if preset is not None:
            if preset not in PRESETS:
                raise ConfigurationError(
                    f"There is no preset '{preset}'.{suggest(preset, PRESETS)}"
                )
            self.vendor = PRESETS[preset].vendor
        super().__init__(model, **connection)
        host = self._endpoint.host
        dialect = PRESETS[preset].dialect if preset else dialect_at(host)
        self._codec = ChatCodec(model, f"chat:{host}", self._report, dialect)


class ChatCodec:
    """The format with no I/O. `origin` names the server, which alone gets its native data back.

    `base_model` is the model that `model` stands for, if that is a deployment's name.
    """

    def __init__(
        self,
        model: str,
        origin: str,
        report: Reporter,
        dialect: Dialect = ANY_SERVER,
        base_model: str | None = None,
    ) -> None:
        self._model, self._origin, self._report = model, origin, report
        self._traits = traits = openai_model(base_model or model)
        if traits and dialect is ANY_SERVER:  # a gateway, which passes the request on to OpenAI
            dialect = replace(dialect, checks_schemas=True, max_tools=MAX_TOOLS)
        if traits and traits.efforts:
            limit = {"max_tokens": "max_completion_tokens"}
            dialect = replace(dialect, settings=dialect.settings | limit)
        if traits and not traits.takes_schema:
            dialect = replace(dialect, schema_models=None)
        self._dialect = dialect
        # One host may have several servers, and a message keeps its form for each.
        self._key = f"{origin} {dialect.call_id} {dialect.reasoning_field} {dialect.developer_role}"

    def decoder(self, request: ChatRequest) -> ChatDecoder:
        return ChatDecoder(request.tools, self._origin)

    def encode(self, request: ChatRequest, stream: bool) -> Json:
        """The body of a request. Parts of it are `msgspec.Raw`."""
        body: Json = {"model": self._model}
        messages, settings = request.messages, request.settings
        if stream:
            body["stream"] = True
            if self._dialect.usage_on_request:
                body["stream_options"] = {"include_usage": True}
        if request.tools:
            self._add_tools(body, request)
        if settings is not DEFAULT_SETTINGS:
            body |= self._settings(settings)
            if settings.response_format not in (None, "text"):
                messages = self._add_format(body, request)
        if self._dialect.strict_order:
            messages = _in_strict_order(messages)
        body["messages"] = each_once(messages, self._key, self._message)
        return with_extra(body, settings.extra)

    def _add_tools(self, body: Json, request: ChatRequest) -> None:
        dialect, tools, choice = self._dialect, request.tools, request.tool_choice
        if choice == "none" and choice not in dialect.tool_choices:
            return
        check_tool_count(tools, dialect.max_tools, self._model)
        body["tools"] = tools_once(tools, f"chat {dialect.checks_schemas}", self._tool)
        if choice in dialect.tool_choices:
            body["tool_choice"] = choice
        if choice == "required":
            body |= dialect.when_forced
            if choice not in dialect.tool_choices:
                self._report("cannot be made to call a function, so it is only offered")
            elif len(tools) == 1 and "named" in dialect.tool_choices:
                (tool,) = tools
                body["tool_choice"] = {
                    "type": "function",
                    "function": {"name": wire_name(tool.name)},
                }
        if request.settings.parallel_calls is not None:
            body["parallel_tool_calls"] = request.settings.parallel_calls

    def _settings(self, settings: PromptExecutionSettings) -> Json:
        dialect, traits = self._dialect, self._traits
        refused = traits.refuses(settings) if traits else ()
        if settings.temperature == 0 and not dialect.greedy_top_p:
            refused += ("top_p",)
        body = translate(settings, dialect.settings, self._report, refused)
        if traits and "reasoning_effort" in body:
            body["reasoning_effort"] = traits.effort(body["reasoning_effort"], self._report)
        if settings.cache == "long" and traits and traits.long_cache:
            body["prompt_cache_retention"] = "24h"
        else:
            check_cache(settings, dialect.caches or traits is not None, self._report)
        return body

    def _add_format(self, body: Json, request: ChatRequest) -> Sequence[Message]:
        """Returns the messages, which say what the body cannot."""
        dialect, messages = self._dialect, request.messages
        wanted = request.settings.response_format or "json"
        if "tools" in body and not dialect.format_with_tools:
            return turns.asking_for_json(messages, wanted)
        if not isinstance(wanted, dict):
            body["response_format"] = {"type": "json_object"}
            return turns.mentioning_json(messages) if dialect.checks_schemas else messages
        if dialect.checks_schemas and wanted.get("type") != "object":
            return turns.asking_for_json(messages, wanted)
        if not dialect.takes_schema(self._model):
            body["response_format"] = {"type": "json_object"}
            return turns.asking_for_json(messages, wanted)
        schema = {"name": "response", "schema": wanted}
        schema = schema_format(wanted) if dialect.checks_schemas else schema
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return messages

    def _message(self, message: Message) -> Any:
        dialect = self._dialect
        if output := message.output:
            id = wire_id(output.call_id, dialect.call_id)
            return raw({"role": "tool", "tool_call_id": id, "content": output.text})
        # A prompt may hold a tool message that answers no call, which no server would take.
        role = "user" if message.role == "tool" else message.role
        role = "system" if role == "developer" and not dialect.developer_role else role
        wire: Json = {"role": role, "content": message.text}
        if len(message.parts) == 1 and type(message.parts[0]) is str:
            return raw(wire)
        parts = turns.sendable_parts(message, self._report)
        if any(type(part) is Image for part in parts):
            wire["content"] = [_part(part) for part in parts if isinstance(part, str | Image)]
        native: Json = {}
        for part in parts:
            if type(part) is Native and part.origin == self._origin:
                native |= part.data
        extras = native.pop("calls", {})
        field = native.pop("reasoning_field", None)
        if calls := message.calls:
            wire["content"] = wire["content"] or None
            wire["tool_calls"] = [self._call(call, extras.get(call.id)) for call in calls]
            # Thinking models need the reasoning behind a call; some refuse it in other turns.
            if field and "reasoning_details" not in native:
                wire[field] = message.reasoning
            elif dialect.reasoning_field:
                wire[dialect.reasoning_field] = ""
        return raw(wire | native)

    def _call(self, call: FunctionCall, extra: Any) -> Json:
        # Arguments that did not parse go back as {}, since servers that parse them would refuse.
        function = {"name": wire_name(call.name), "arguments": encode(call.arguments).decode()}
        id = wire_id(call.id, self._dialect.call_id)
        wire = {"id": id, "type": "function", "function": function}
        return wire | {"extra_content": extra} if extra else wire

    def _tool(self, tool: Tool) -> Json:
        checked = self._dialect.checks_schemas
        function = {
            "name": wire_name(tool.name),
            "description": tool.description,
            "parameters": dialects.parameters(tool.parameters) if checked else tool.parameters,
        }
        return {"type": "function", "function": function}


def _part(part: str | Image) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image_url", "image_url": {"url": part.url}}


def _in_strict_order(messages: Sequence[Message]) -> list[Message]:
    system: list[Message] = []
    rest: list[Message] = []
    for message in turns.with_unique_ids(messages):
        if message.role in turns.SYSTEM_ROLES:
            system.append(message)
        elif message.role != "assistant" or message.text or message.calls:
            if rest and rest[-1].output and not message.output and message.role != "assistant":
                rest.append(_ACKNOWLEDGEMENT)
            rest.append(message)
    if not rest or rest[-1].role == "assistant":
        rest.append(turns.CONTINUE)
    return system + rest
