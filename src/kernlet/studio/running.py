"""The routes that run a draft, a function or a chat, and that answer for approvals."""

import asyncio
from typing import Any

import msgspec
from aiohttp import web

from kernlet import ChatHistory, Decision, Kernel, KernelError, KernelFunction, SettingsDict, Stream
from kernlet.server.chat import model_names
from kernlet.server.events import Events
from kernlet.server.rejections import Rejection
from kernlet.server.runs import Runs
from kernlet.server.safety import read_json
from kernlet.studio.drafts import Draft
from kernlet.studio.library import Library
from kernlet.studio.timeline import Approvals, Timeline, explain

MAX_CHATS = 32


class _Turn(msgspec.Struct, forbid_unknown_fields=True):
    id: str
    text: str
    first: bool
    system: str = ""
    functions: bool = True


class _Run(msgspec.Struct, forbid_unknown_fields=True):
    draft: Draft | None = None
    function: str | None = None
    chat: _Turn | None = None
    values: dict[str, Any] = {}
    model: str | None = None

    def __post_init__(self) -> None:
        if [self.draft, self.function, self.chat].count(None) != 2:
            raise ValueError("Give one of draft, function and chat")


class _Answer(msgspec.Struct, forbid_unknown_fields=True):
    id: str
    approved: bool
    reason: str = ""


class RunRoutes:
    """Chats are kept here, so that one which is stopped still records the calls that it made."""

    def __init__(self, library: Library, runs: Runs) -> None:
        self._library, self._runs = library, runs
        self._approvals: Approvals = {}
        self._chats: dict[str, ChatHistory] = {}

    async def run(self, request: web.Request) -> web.StreamResponse:
        events = Events(request)

        async def work() -> None:
            async with self._runs.admit():
                asked = await read_json(request, _Run)
                kernel = await asyncio.to_thread(self._library.kernel)
                if asked.function is None and not model_names(kernel):
                    advice = "Start the studio again with one, as in --model openai:gpt-5.6-sol."
                    raise Rejection(422, "no_model", f"There is no model to ask. {advice}")
                timeline = Timeline(kernel, events, self._approvals)
                try:
                    function = _function(kernel, asked)
                    stream = self._stream(kernel, asked, function)
                except KernelError as error:
                    raise Rejection(422, "run_failed", explain(error)) from None
                await timeline.follow(stream)

        return await events.respond(work)

    def _stream(self, kernel: Kernel, asked: _Run, function: KernelFunction | None) -> Stream[Any]:
        settings: SettingsDict = {"service_id": asked.model, "on_approval": "ask"}
        if turn := asked.chat:
            settings["system_prompt"] = turn.system or None
            settings["function_call_behavior"] = "auto" if turn.functions else None
            return kernel.chat_stream(self._history(turn), settings)
        assert function is not None
        return kernel.invoke_stream(function, asked.values, settings=settings)

    def _history(self, turn: _Turn) -> ChatHistory:
        history = self._chats.pop(turn.id, ChatHistory() if turn.first else None)
        if history is None:
            raise Rejection(404, "chat_not_found", "This chat is no longer kept. Start a new one.")
        history.add_user_message(turn.text)
        self._chats[turn.id] = history
        if len(self._chats) > MAX_CHATS:
            del self._chats[next(iter(self._chats))]
        return history

    async def decide(self, request: web.Request) -> web.Response:
        answer = await read_json(request, _Answer)
        waiting = self._approvals.get(answer.id)
        if waiting is None or waiting.done():
            raise Rejection(404, "approval_not_found", "That call is no longer waiting.")
        waiting.set_result(Decision(answer.approved, answer.reason))
        return web.json_response({})


def _function(kernel: Kernel, asked: _Run) -> KernelFunction | None:
    if asked.draft:
        return KernelFunction.from_prompt(asked.draft.config())
    return None if asked.function is None else kernel.plugins.function(asked.function)
