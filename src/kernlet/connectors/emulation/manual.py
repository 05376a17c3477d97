"""The method for capable models: a function manual in the prompt, and calls written as JSON."""

import json
import re
from typing import Any

from msgspec.structs import replace

from kernlet.connectors.base import Reporter
from kernlet.connectors.drafts import CallDraft
from kernlet.connectors.emulation.transcript import add, retell
from kernlet.contents import FunctionCall, Message, Usage, to_text
from kernlet.contents.messages import new_call_id
from kernlet.errors import ServiceError
from kernlet.schema.definitions import hoist
from kernlet.schema.structure import Json
from kernlet.services import ChatRequest, ChatService, Reply, Toolset

_ATTEMPTS = 3
_MOST_CALLS = 16
_FORM = '{"calls": [{"name": "<function>", "arguments": {"<parameter>": <value>}}]}'
_MANUAL = "You can call these functions. Their parameters are given as JSON Schema.\n\n"
_ASK = f"Do not answer yet. Reply with only JSON that lists the calls to make now: {_FORM}"
_MAY = 'If no function is needed, or the results above are enough, reply {"calls": []}'
_MUST = "You must call a function."
_ONE = "List one call at most."
# Nothing yet, as from a model that is still reasoning, or the JSON before its first value.
_OPENING = re.compile(r"""\s*+(`+\w*)?[\s\[{]*(["']\w*["']?\s*)?""")


class Manual:
    """Asks a service which calls to make. The reply is constrained if it can be, and checked."""

    def __init__(self, service: ChatService, report: Reporter) -> None:
        self._service, self._report = service, report
        self._takes_schemas = True

    async def decide(self, request: ChatRequest) -> tuple[list[FunctionCall], Usage]:
        """The calls to make now. A wrong name or argument is left for the loop to send back."""
        required = request.tool_choice == "required"
        single = request.settings.parallel_calls is False
        messages = _prompt(request, " ".join([_ASK, *[_ONE] * single, _MUST if required else _MAY]))
        schema = _schema(request.tools, int(required), 1 if single else _MOST_CALLS)
        usage = Usage()
        for _ in range(_ATTEMPTS):
            reply = await self._ask(request, messages, schema)
            usage += reply.usage
            if reply.finish_reason in ("content_filter", "refusal") and not required:
                return [], usage  # the request for the answer meets the same end, and shows it
            try:
                calls = _read(reply.message.text)
                if required and not calls:
                    raise ValueError("it calls no function")
                if reply.finish_reason == "length" and _OPENING.fullmatch(reply.message.text):
                    raise ValueError("it ends before its calls begin")
            except ValueError as error:
                if reply.finish_reason == "length":
                    problem = "it was cut off, so raise max_tokens"
                    break
                problem = str(error)
            else:
                return calls[:1] if single else calls, usage
            mend = f"That reply cannot be used: {problem}. Reply with only JSON: {_FORM}"
            messages = [*messages, Message.of("assistant", reply.message.text)]
            messages.append(Message.of("user", mend))
        failure = ServiceError(
            f"{self._service.model_id} did not write a usable function call: {problem}. "
            f"It began: {reply.message.text[:200]!r}"
        )
        failure.usage = usage
        raise failure

    async def _ask(self, request: ChatRequest, messages: list[Message], schema: Json) -> Reply:
        # These settings shape the answer, and would cut or repeat the calls.
        settings = replace(request.settings, response_format=None, stop=None, choices=None)
        refused = False
        if self._takes_schemas:
            constrained = replace(settings, response_format=schema)
            try:
                return await self._service.complete(ChatRequest(messages, constrained))
            except ServiceError as error:
                if type(error) is not ServiceError or error.status not in (400, 422, 501):
                    raise
                refused = True
        reply = await self._service.complete(ChatRequest(messages, settings))
        if refused:
            self._takes_schemas = False
            self._report("refused a JSON Schema for its calls, so they are only checked afterwards")
        return reply


def _prompt(request: ChatRequest, question: str) -> list[Message]:
    entries = (
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in request.tools
    )
    rest = retell(request.messages)
    messages = [rest.pop(0)] if rest and rest[0].role in ("system", "developer") else []
    role = messages[0].role if messages else "system"
    add(messages, Message.of(role, _MANUAL + "\n".join(map(to_text, entries))))
    messages += rest
    add(messages, Message.of("user", question))
    return messages


def _schema(tools: Toolset, fewest: int, most: int) -> Json:
    def record(**fields: Json) -> Json:
        closed = {"required": list(fields), "additionalProperties": False}
        return {"type": "object", "properties": fields} | closed

    definitions: Json = {}
    options = []
    for tool in tools:
        arguments = hoist({"type": "object"} | tool.parameters, definitions)
        name = {"type": "string", "enum": [tool.name]}
        options.append(record(name=name, arguments=arguments))
    calls = {"type": "array", "items": {"anyOf": options}, "minItems": fewest, "maxItems": most}
    return record(calls=calls) | {"$defs": definitions}


def _read(text: str) -> list[FunctionCall]:
    """The calls in a reply, which may stand among prose. One that attempts none has none."""
    attempt = re.search(r"""(\[\s*)?\{\s*["']?(calls|name|function|arguments)["']?\s*:""", text)
    if attempt is None:
        return []
    try:
        found, _ = json.JSONDecoder().raw_decode(text, attempt.start())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON ({error})") from None
    # Models often leave out the wrapping.
    entries = found.get("calls", [found]) if isinstance(found, dict) else found
    if not isinstance(entries, list):
        raise ValueError('"calls" is not a list')
    return [_call(entry) for entry in entries]


def _call(entry: Any) -> FunctionCall:
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
        raise ValueError('a call has no "name"')
    if unknown := entry.keys() - {"name", "arguments"}:
        raise ValueError(f'a call has only "name" and "arguments", not "{min(unknown)}"')
    return CallDraft(new_call_id(), entry["name"], [to_text(entry.get("arguments"))]).build()
