"""Google's Gemini API."""

import re
from collections.abc import Sequence
from typing import Any, Unpack

from msgspec.structs import replace

from kernlet.connectors import turns
from kernlet.connectors.base import Connection, check_tool_count, raw, tools_once
from kernlet.connectors.gemini.replies import CALL_SIGNATURE, TEXT_SIGNATURE, GeminiDecoder
from kernlet.connectors.gemini.service import GoogleService
from kernlet.connectors.names import wire_name
from kernlet.connectors.translation import (
    THINKING_TOKENS,
    check_cache,
    nearest_effort,
    translate,
    with_extra,
)
from kernlet.contents import Emit, FunctionCall, Image, Message, Native
from kernlet.schema import dialects
from kernlet.schema.structure import Json
from kernlet.services import ChatRequest, Reply, Tool
from kernlet.settings import DEFAULT_SETTINGS, PromptExecutionSettings

MAX_TOOLS = 512

# Gemini 3 refuses a call with no signature. This is Google's stand-in for one made elsewhere:
# "skip_thought_signature_validator" in base64.
_NO_SIGNATURE = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
_SETTINGS = {
    "max_tokens": "maxOutputTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "stop": "stopSequences",
    "seed": "seed",
    "choices": "candidateCount",
}
_KEYWORDS = ("format", "prefixItems", "allOf", "minItems", "maxItems", "minimum", "maximum")
_IMAGE_TYPES = ("png", "webp", "gif", "heic", "heif")


class GeminiChat(GoogleService):
    """A Gemini model. A name with no version, such as `gemini-flash-latest`, counts as new."""

    def __init__(self, model: str, **connection: Unpack[Connection]) -> None:
        super().__init__(model, **connection)
        self._origin = f"gemini:{self._endpoint.host}"
        numbered = re.search(r"gemini-(\d+)(?:\.(\d+))?", model)
        self._version = (int(numbered[1]), int(numbered[2] or 0)) if numbered else (99, 0)
        self._key = f"{self._origin} {self._version >= (3, 0)}"
        self._path = f"/{self._resource}"

    async def complete(self, request: ChatRequest, emit: Emit | None = None) -> Reply:
        method = "streamGenerateContent?alt=sse" if emit else "generateContent"
        return await self._endpoint.post(
            f"{self._path}:{method}",
            self._encode(request),
            lambda: GeminiDecoder(request.tools, self._origin),
            emit,
        )

    def _encode(self, request: ChatRequest) -> Json:
        body: Json = {}
        messages, settings = request.messages, request.settings
        if request.tools:
            check_tool_count(request.tools, MAX_TOOLS, self.model_id)
            body["tools"] = [{"functionDeclarations": tools_once(request.tools, "gemini", _tool)}]
            if request.tool_choice != "auto":
                mode = "ANY" if request.tool_choice == "required" else "NONE"
                body["toolConfig"] = {"functionCallingConfig": {"mode": mode}}
            if settings.parallel_calls is False:
                self._report.dropped("parallel_calls")
        if settings is not DEFAULT_SETTINGS:
            config = self._settings(settings)
            if settings.response_format not in (None, "text"):
                messages = self._add_format(config, request)
            if config:
                body["generationConfig"] = config
        system, said = turns.in_turns(
            turns.with_unique_ids(messages), self._key, self._parts, results_apart=True
        )
        if system:
            body["systemInstruction"] = {"parts": system}
        body["contents"] = [
            {"role": "model" if own else "user", "parts": parts} for own, parts in said
        ]
        return with_extra(body, settings.extra)

    def _settings(self, settings: PromptExecutionSettings) -> Json:
        check_cache(settings, True, self._report)
        effort = settings.reasoning_effort
        if effort is None or self._version < (2, 5):
            return translate(settings, _SETTINGS, self._report)
        config = translate(replace(settings, reasoning_effort=None), _SETTINGS, self._report)
        return config | {"thinkingConfig": self._thinking(effort)}

    def _thinking(self, effort: str) -> Json:
        pro = "-pro" in self.model_id
        if self._version < (3, 0):
            effort = nearest_effort(effort, list(THINKING_TOKENS)[pro:], self._report)
            return {"thinkingBudget": THINKING_TOKENS[effort], "includeThoughts": effort != "none"}
        levels = ["low", "high"] if pro and self._version == (3, 0) else ["low", "medium", "high"]
        if not pro and self._version < (3, 7):
            levels.insert(0, "minimal")
        level = nearest_effort(effort, levels, self._report)
        return {"thinkingLevel": level.upper(), "includeThoughts": True}

    def _add_format(self, config: Json, request: ChatRequest) -> Sequence[Message]:
        """Returns the messages, which say what the config cannot."""
        wanted = request.settings.response_format or "json"
        if request.tools and (self._version < (3, 0) or request.tool_choice == "required"):
            return turns.asking_for_json(request.messages, wanted)
        config["responseMimeType"] = "application/json"
        if isinstance(wanted, dict):
            if dialects.is_recursive(wanted):
                return turns.asking_for_json(request.messages, wanted)
            config["responseJsonSchema"] = dialects.restrict(wanted, _takes)
        return request.messages

    def _parts(self, message: Message) -> list[Any]:
        if output := message.output:
            response = {"error" if output.failed else "output": output.text}
            result = {"id": output.call_id, "name": wire_name(output.name), "response": response}
            return [raw({"functionResponse": result})]
        own = message.role == "assistant"
        parts: list[Json] = []
        signature = _NO_SIGNATURE if self._version >= (3, 0) else None  # only a first call has one
        for part in turns.joined(
            message.parts if own else turns.sendable_parts(message, self._report)
        ):
            if type(part) is str and part:
                parts.append({"text": part})
            elif type(part) is Image:
                parts.append(_image(part))
            elif type(part) is FunctionCall:
                call = {"id": part.id, "name": wire_name(part.name), "args": part.arguments}
                signed = {"thoughtSignature": signature} if signature else {}
                parts.append({"functionCall": call, **signed})
                signature = None
            elif type(part) is Native and part.origin == self._origin:
                if CALL_SIGNATURE in part.data:
                    signature = part.data[CALL_SIGNATURE]
                elif TEXT_SIGNATURE not in part.data:
                    parts.append(part.data)
                elif parts and "thoughtSignature" not in parts[-1]:
                    parts[-1] = parts[-1] | {"thoughtSignature": part.data[TEXT_SIGNATURE]}
        return [raw(part) for part in parts]


def _image(image: Image) -> Json:
    if inline := image.inline:
        return {"inlineData": {"mimeType": inline[0], "data": inline[1]}}
    ending = image.url.partition("?")[0].rpartition(".")[2].lower()
    kind = ending if ending in _IMAGE_TYPES else "jpeg"
    return {"fileData": {"mimeType": f"image/{kind}", "fileUri": image.url}}


def _tool(tool: Tool) -> Json:
    return {
        "name": wire_name(tool.name),
        "description": tool.description,
        "parametersJsonSchema": dialects.restrict(dialects.parameters(tool.parameters), _takes),
    }


def _takes(keyword: str, value: Any) -> bool:
    return keyword in _KEYWORDS
