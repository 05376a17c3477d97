"""`/v1/models` and `/v1/chat/completions`."""

import secrets
import time
from typing import Any

from aiohttp import web

from kernlet import ChatService, FunctionResult, Kernel, TextService, Usage
from kernlet.errors import suggest
from kernlet.schema.structure import Json
from kernlet.server.chat_requests import CompletionRequest, read_request
from kernlet.server.events import Events
from kernlet.server.rejections import Rejection
from kernlet.server.runs import Runs
from kernlet.server.safety import read_json

# A run that was cut short must not look complete.
_ENDINGS = {"length": "length", "round_limit": "length", "content_filter": "content_filter"}


def model_names(kernel: Kernel) -> list[str]:
    """The id, or else the model id, of each service that can answer a prompt."""
    models = [s for s in kernel.services if isinstance(s, ChatService | TextService)]
    return list(dict.fromkeys(kernel.services.names_of(service)[0] for service in models))


def check_model(kernel: Kernel, name: str) -> None:
    if kernel.services.find_model(name) is None:
        message = f"There is no model '{name[:200]}'.{suggest(name, model_names(kernel))}"
        raise Rejection(404, "model_not_found", message, "model")


class ChatRoutes:
    def __init__(self, kernel: Kernel, runs: Runs) -> None:
        self._kernel, self._runs = kernel, runs
        self._started = int(time.time())

    async def models(self, request: web.Request) -> web.Response:
        listed = [self._described(name) for name in model_names(self._kernel)]
        return web.json_response({"object": "list", "data": listed})

    async def model(self, request: web.Request) -> web.Response:
        check_model(self._kernel, name := request.match_info["name"])
        return web.json_response(self._described(name))

    def _described(self, name: str) -> Json:
        return {"id": name, "object": "model", "created": self._started, "owned_by": "kernlet"}

    async def complete(self, request: web.Request) -> web.StreamResponse:
        asked = None
        try:
            # A stream takes its place again inside `respond`, where a timeout is an event.
            async with self._runs.admit():
                asked = read_request(await read_json(request, Json))
                self._check(asked)
                if not asked.stream:
                    result = await self._kernel.chat(asked.history, asked.settings)
                    return web.json_response(_whole(asked, result))
        except Exception as error:
            rejection = Rejection.of(error)
            if asked and asked.history[-1].output:
                # OpenAI's clients would send the request again, and its functions would run again.
                rejection.headers["X-Should-Retry"] = "false"
            return rejection.response()
        events = Events(request)
        return await events.respond(lambda: self._stream(asked, events))

    def _check(self, asked: CompletionRequest) -> None:
        check_model(self._kernel, asked.model)
        behavior = asked.settings.function_call_behavior
        if behavior and behavior.choice == "required" and not self._kernel.plugins.functions:
            problem = "A call is required, but this server has no functions."
            raise Rejection(400, "invalid_value", problem, "tool_choice")

    async def _stream(self, asked: CompletionRequest, events: Events) -> None:
        envelope = _envelope(asked, "chat.completion.chunk")
        opening = {"role": "assistant"}

        async def send(delta: Json, ending: str | None = None) -> None:
            choice = {"index": 0, "delta": opening | delta, "finish_reason": ending}
            opening.clear()
            await events.send(envelope | {"choices": [choice]})

        last_round = None
        stream = self._kernel.chat_stream(asked.history, asked.settings)
        async with self._runs.admit(), stream:
            async for chunk in stream:
                if chunk.text:
                    gap = "" if last_round in (None, chunk.round) else "\n\n"
                    last_round = chunk.round
                    await send({"content": gap + chunk.text})
                elif chunk.call and opening:
                    # Clients repeat a request that fails by status, and the call would run again.
                    await send({"content": ""})
        await send({}, _ending(stream.result))
        if asked.include_usage:
            await events.send(envelope | {"choices": [], "usage": _usage(stream.result.usage)})


def _envelope(asked: CompletionRequest, kind: str) -> Json:
    id = f"chatcmpl-{secrets.token_hex(12)}"
    return {"id": id, "object": kind, "created": int(time.time()), "model": asked.model}


def _whole(asked: CompletionRequest, result: FunctionResult[Any]) -> Json:
    refused = result.finish_reason == "refusal"
    message = {
        "role": "assistant",
        "content": None if refused else result.text,
        "refusal": result.text if refused else None,
    }
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _ending(result)}
    return _envelope(asked, "chat.completion") | {
        "choices": [choice],
        "usage": _usage(result.usage),
    }


def _ending(result: FunctionResult[Any]) -> str:
    return _ENDINGS.get(result.finish_reason or "", "stop")


def _usage(usage: Usage) -> Json:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
