"""Anthropic's Messages API."""

import re
from collections.abc import Sequence
from typing import Any, Unpack, assert_never

from msgspec.structs import replace

from kernlet.connectors import turns
from kernlet.connectors.anthropic.models import claude_profile
from kernlet.connectors.anthropic.replies import MessagesDecoder
from kernlet.connectors.base import (
    Connection,
    HttpService,
    Vendor,
    check_tool_count,
    raw,
    tools_once,
)
from kernlet.connectors.endings import continued
from kernlet.connectors.media import (
    COMMON_PICTURES,
    MediaRules,
    MediaSupport,
    outliving_refused_files,
)
from kernlet.connectors.names import wire_id, wire_key, wire_name
from kernlet.connectors.profiles import ProfileLike, chosen_profile
from kernlet.connectors.translation import THINKING_TOKENS, nearest_effort, translate, with_extra
from kernlet.contents import (
    Emit,
    FunctionCall,
    FunctionOutput,
    Media,
    Message,
    Native,
    Part,
    Reasoning,
)
from kernlet.errors import ServiceError
from kernlet.schema import dialects
from kernlet.schema.structure import Json
from kernlet.services import ChatRequest, Reply, Tool
from kernlet.settings import DEFAULT_SETTINGS, PromptExecutionSettings

ANTHROPIC = Vendor(
    "anthropic",
    "https://api.anthropic.com/v1",
    ("ANTHROPIC_API_KEY",),
    "ANTHROPIC_BASE_URL",
    version="v1",
    token_variable="ANTHROPIC_AUTH_TOKEN",
    headers_variable="ANTHROPIC_CUSTOM_HEADERS",
)
MAX_CONTINUATIONS = 8

_CALL_ID = "[A-Za-z0-9_-]{1,64}"
_THINKING = ("thinking", "redacted_thinking")
_STALE_THINKING = r"bound to a different conversation|Invalid `signature` in `thinking`"
_MEDIA = MediaSupport(
    inline=("image", "pdf", "text"), linked=("image", "pdf"), types={"image": COMMON_PICTURES}
)
_SETTINGS = {
    "max_tokens": "max_tokens",
    "temperature": "temperature",
    "top_p": "top_p",
    "top_k": "top_k",
    "stop": "stop_sequences",
    "user": "metadata",
}
# Later versions differ only in refusing more, such as the sampling settings of older models.
_API_VERSION = "2023-06-01"
# The API requires `max_tokens`, which covers the thinking as well as the answer.
_ANSWER_TOKENS = 16_384
_TOKENS_AT_EFFORT = {"high": 32_000, "xhigh": 64_000, "max": 64_000}
# A longer reply may take over ten minutes, and only a stream shows that the request is alive.
_MOST_TOKENS_UNSTREAMED = 21_333


class AnthropicChat(HttpService):
    """A Claude model, or another behind the same API.

    Args:
        profile: What the model accepts, if its name does not say. See `ModelProfile`.
    """

    vendor = ANTHROPIC

    def __init__(
        self, model: str, *, profile: ProfileLike = None, **connection: Unpack[Connection]
    ) -> None:
        super().__init__(model, **connection)
        self._origin = f"anthropic:{self._endpoint.host}"
        self.profile = chosen_profile(profile, model, claude_profile)
        self._media = MediaRules(model, self._report, _MEDIA, self.profile.media)
        self._key = f"{self._origin} {self._media.key}"

    def _headers(self, key: str | None) -> dict[str, str]:
        return {"anthropic-version": _API_VERSION} | ({"x-api-key": key} if key else {})

    async def complete(self, request: ChatRequest, emit: Emit | None = None) -> Reply:
        return await outliving_refused_files(self._complete, request, emit, self._report)

    async def _complete(self, request: ChatRequest, emit: Emit | None) -> Reply:
        try:
            return await self._converse(request, emit)
        except ServiceError as error:
            if error.status != 400 or not re.search(_STALE_THINKING, error.provider_message or ""):
                raise
        # Newer models tie their thinking to all that came before it, which a caller may change.
        self._report(
            "refused its earlier thinking, as the conversation has changed. It is left out"
        )
        messages = [
            replace(message, parts=tuple(p for p in message.parts if not self._is_thinking(p)))
            for message in request.messages
        ]
        return await self._converse(replace(request, messages=messages), emit)

    async def _converse(self, request: ChatRequest, emit: Emit | None) -> Reply:
        """One turn. The server pauses a long run of its own tools, and goes on when asked."""
        body = self._encode(request, stream=emit is not None)

        async def send(body: Json) -> Reply:
            return await self._endpoint.post(
                "/messages", body, lambda: MessagesDecoder(request.tools, self._origin), emit
            )

        reply = await send(body)
        for _ in range(MAX_CONTINUATIONS):
            if reply.metadata["stop_reason"] != "pause_turn":
                break
            so_far = {"role": "assistant", "content": self._blocks(reply.message)}
            more = await send(body | {"messages": [*body["messages"], so_far]})
            reply = continued(reply, more)
        return reply

    def _encode(self, request: ChatRequest, stream: bool) -> Json:
        messages, settings = request.messages, request.settings
        body: Json = {"model": self.model_id, "max_tokens": self._room(self.profile.default_effort)}
        if request.tools:
            messages = self._add_tools(body, request)
        if settings is not DEFAULT_SETTINGS:
            thinking = self._add_thinking(body, request)
            body |= self._settings(settings, thinking)
            if settings.response_format not in (None, "text"):
                messages = self._add_format(body, messages, settings.response_format or "json")
        if stream or body["max_tokens"] > _MOST_TOKENS_UNSTREAMED:
            body["stream"] = True
        system, said = turns.in_turns(turns.with_unique_ids(messages), self._key, self._blocks)
        if system:
            body["system"] = system
        body["messages"] = [
            {"role": "assistant" if own else "user", "content": blocks} for own, blocks in said
        ]
        return with_extra(body, settings.extra)

    def _room(self, effort: str) -> int:
        """The default of `max_tokens`."""
        wanted = _TOKENS_AT_EFFORT.get(effort, _ANSWER_TOKENS)
        return min(wanted, self.profile.max_output_tokens or wanted)

    def _add_tools(self, body: Json, request: ChatRequest) -> Sequence[Message]:
        """Returns the messages, which say what the body cannot."""
        messages, tools = request.messages, request.tools
        check_tool_count(tools, self.profile.max_tools, self.model_id)
        body["tools"] = tools_once(tools, "anthropic", _tool)
        choice: Json = {"type": request.tool_choice}
        if request.tool_choice == "required":
            names = [wire_name(tool.name) for tool in tools]
            choice = {"type": "tool", "name": names[0]} if len(names) == 1 else {"type": "any"}
            if not self.profile.required_call:
                self._report("cannot be made to call a function, so it is asked to")
                choice = {"type": "auto"}
                messages = turns.instructed(messages, f"Begin by calling {' or '.join(names)}.")
        if request.settings.parallel_calls is False and request.tool_choice != "none":
            choice["disable_parallel_tool_use"] = True
        if choice != {"type": "auto"}:
            body["tool_choice"] = choice
        return messages

    def _add_thinking(self, body: Json, request: ChatRequest) -> bool:
        """Returns whether thinking was turned on."""
        profile, settings = self.profile, request.settings
        if settings.reasoning_effort is None:
            return False
        effort = nearest_effort(settings.reasoning_effort, profile.efforts, self._report)
        if effort == "none":
            body["max_tokens"] = self._room(effort)
            if profile.thinking_off:
                body["thinking"] = {"type": profile.thinking_off}
            return False
        if profile.efforts == ():
            self._report.dropped("reasoning_effort")
            return False
        if profile.thinking == "effort":
            body["max_tokens"] = self._room(effort)
            body["thinking"] = {"type": "adaptive", "display": "summarized"}
            body["output_config"] = {"effort": effort}
            return True
        least, budget = THINKING_TOKENS["minimal"], THINKING_TOKENS[effort]
        if settings.max_tokens is not None and settings.max_tokens <= least:
            self._report(f"cannot think with max_tokens of {least} or less, so it does not")
        elif request.tool_choice == "required" or not self._turn_is_thoughtful(request.messages):
            self._report("cannot think in a turn whose first call was required or made elsewhere")
        else:
            if settings.max_tokens is None:
                wanted = body["max_tokens"] + budget
                body["max_tokens"] = min(wanted, profile.max_output_tokens or wanted)
            else:  # the limit covers the answer too
                budget = max(least, min(budget, settings.max_tokens // 2))
            body["thinking"] = {"type": "enabled", "budget_tokens": budget}
            return True
        return False

    def _turn_is_thoughtful(self, messages: Sequence[Message]) -> bool:
        """Whether the run of calls that the model is in, if it is in one, began with thinking."""
        first = None
        for message in reversed(messages):
            if message.calls:
                first = message
            elif not message.output:
                break
        return first is None or any(map(self._is_thinking, first.parts))

    def _is_thinking(self, part: Part) -> bool:
        if type(part) is not Native or part.origin != self._origin:
            return False
        return part.data.get("type") in _THINKING

    def _settings(self, settings: PromptExecutionSettings, thinking: bool) -> Json:
        refused = self.profile.refused
        if thinking:
            refused += self.profile.refused_while_reasoning
        if settings.temperature is not None:  # models take one of the two
            narrowed = settings.temperature == 1 and settings.top_p not in (None, 0, 1)
            refused += ("temperature",) if narrowed else ("top_p",)
        body = translate(replace(settings, reasoning_effort=None), _SETTINGS, self._report, refused)
        if body.get("temperature", 0) > 1:
            self._report("takes no temperature above 1, so that is used")
            body["temperature"] = 1
        if not all(map(str.strip, body.get("stop_sequences", ()))):
            self._report("takes no stop sequence that is only white space, so those are left out")
            body["stop_sequences"] = list(filter(str.strip, body["stop_sequences"]))
        if "metadata" in body:
            body["metadata"] = {"user_id": body["metadata"]}
        if settings.cache:
            lifetime = "1h" if settings.cache == "long" else "5m"
            body["cache_control"] = {"type": "ephemeral", "ttl": lifetime}
        return body

    def _add_format(
        self, body: Json, messages: Sequence[Message], wanted: str | Json
    ) -> Sequence[Message]:
        """Returns the messages, which say what the body cannot."""
        profile = self.profile
        free = profile.schema_with_tools or "tools" not in body
        if profile.schema and free and isinstance(wanted, dict):
            schema = profile.schema.fit(wanted)
            if schema is not None:
                output = body.setdefault("output_config", {})
                output["format"] = {"type": "json_schema", "schema": schema}
                return messages
        return turns.asking_for_json(messages, wanted)

    def _blocks(self, message: Message) -> list[Any]:
        if output := message.output:
            return [raw(_result(self._media.output(output)))]
        blocks: list[Json] = []
        for part in turns.joined(self._media.parts(message)):
            if isinstance(part, str):
                if part.strip():  # the server refuses a blank block
                    blocks.append({"type": "text", "text": part})
            elif isinstance(part, Media):
                blocks.append(_file(part))
            elif isinstance(part, FunctionCall):
                blocks.append(_call(part))
            elif isinstance(part, Native):
                if part.origin == self._origin:
                    blocks.append(part.data)
            elif not isinstance(part, Reasoning):  # it goes back as a signed native block
                assert_never(part)
        while blocks and blocks[-1].get("type") in _THINKING:  # it must lead to something
            blocks.pop()
        return [raw(block) for block in blocks]


def _result(output: FunctionOutput) -> Json:
    result: Json = {"type": "tool_result", "tool_use_id": wire_id(output.call_id, _CALL_ID)}
    if output.failed:
        result |= {"content": output.text.strip() or "Error", "is_error": True}
    elif output.text:
        result["content"] = output.text
    if output.media:
        result["content"] = [_file(media) for media in output.media]
        if output.text.strip():
            result["content"].insert(0, {"type": "text", "text": output.text})
    return result


def _file(media: Media) -> Json:
    if media.kind == "text":
        source = {"type": "text", "media_type": "text/plain", "data": media.read_text()}
    elif inline := media.inline:
        source = {"type": "base64", "media_type": inline[0], "data": inline[1]}
    else:
        source = {"type": "url", "url": media.url}
    if media.kind == "image":
        return {"type": "image", "source": source}
    document: Json = {"type": "document", "source": source}
    if media.name:
        document["title"] = media.name
    return document


def _call(call: FunctionCall) -> Json:
    return {
        "type": "tool_use",
        "id": wire_id(call.id, _CALL_ID),
        "name": wire_name(call.name),
        "input": {wire_key(key): value for key, value in call.arguments.items()},
    }


def _tool(tool: Tool) -> Json:
    schema = dialects.parameters(tool.parameters)
    schema["properties"] = {
        wire_key(name): body if wire_key(name) == name else _titled(body, name)
        for name, body in schema["properties"].items()
    }
    if "required" in schema:
        schema["required"] = [wire_key(name) for name in schema["required"]]
    return {"name": wire_name(tool.name), "description": tool.description, "input_schema": schema}


def _titled(schema: Any, name: str) -> Any:
    """The real name is often all that says what a parameter is for."""
    return {"title": name, **schema} if isinstance(schema, dict) else schema
