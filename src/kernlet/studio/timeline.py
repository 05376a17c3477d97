"""Tells the page of each step of a run, and asks it for approval."""

import asyncio
import contextlib
import itertools
import os
import secrets
import time
from collections.abc import AsyncIterator, Iterable
from typing import Any

from kernlet import (
    ArgumentError,
    AuthenticationError,
    Decision,
    DocumentError,
    FunctionCall,
    Kernel,
    KernelError,
    KernelFunction,
    Message,
    Stream,
)
from kernlet.contents import to_text
from kernlet.contents.values import to_plain
from kernlet.filters import Invocation, ModelCall, ModelRequest, Next
from kernlet.plugins.guards import Secrets
from kernlet.schema.structure import Json
from kernlet.server.events import Events
from kernlet.server.rejections import Rejection
from kernlet.studio.notices import collect_notices
from kernlet.transport.endpoint import secrets_in_use

Approvals = dict[str, asyncio.Future[Decision]]

MAX_SHOWN = 20_000


def explain(error: Exception) -> str:
    """The author owns the code, and may read its errors. A provider quotes part of a bad key."""
    if isinstance(error, AuthenticationError) and error.status:
        return str(Rejection.of(error))
    if isinstance(error, DocumentError):
        return error.problem
    own = isinstance(error, KernelError | Rejection)
    return str(error) if own else f"{type(error).__name__}: {error}"


class Timeline:
    """Adds its filters and its approver to a kernel that is made for one run."""

    def __init__(self, kernel: Kernel, events: Events, approvals: Approvals) -> None:
        self._events, self._approvals = events, approvals
        self._ids = itertools.count()
        self._root: KernelFunction | None = None
        self._notices: list[str] = []
        self._told = 0
        named = ("KEY", "TOKEN", "SECRET", "PASSWORD")
        values = [v.strip() for k, v in os.environ.items() if k.upper().endswith(named)]
        values += secrets_in_use()
        # A function may return or raise anything that it can read, keys too.
        self._hide = Secrets(value for value in values if len(value) >= 12).hide
        kernel.approver = self._approve
        for filter in (self._request, self._model_call, self._invocation):
            kernel.add_filter(filter)

    async def follow(self, stream: Stream[Any], root: KernelFunction | None = None) -> None:
        """Read a run to its end. `root` is the run itself, and so is not one of its steps."""
        self._root, began = root, time.perf_counter()
        try:
            with collect_notices() as self._notices:
                async with stream:
                    async for chunk in stream:
                        if chunk.text:
                            await self._send("text", text=chunk.text, round=chunk.round)
                        elif chunk.reasoning:
                            await self._send("reasoning", text=chunk.reasoning)
        except Exception as error:
            await self._send_notices()
            raise Rejection(422, "run_failed", self._hide(explain(error))) from error
        result = stream.result
        seconds = time.perf_counter() - began
        ending, calls = result.finish_reason, self._shown("\n".join(_listed(result.calls)))
        await self._send("done", ending=ending, calls=calls, usage=result.usage, seconds=seconds)

    async def _send(self, type: str, **fields: Any) -> None:
        await self._send_notices()
        await self._events.send({"type": type} | self._hide(to_plain(fields)))

    async def _send_notices(self) -> None:
        while self._told < len(self._notices):
            text = self._notices[self._told]
            self._told += 1
            await self._events.send({"type": "warning", "text": self._hide(text)})

    def _shown(self, value: Any) -> str:
        try:
            text: str = self._hide(to_text(value))
        except ArgumentError:
            return f"({type(value).__name__})"
        more = len(text) - MAX_SHOWN
        return text if more <= 0 else f"{text[:MAX_SHOWN]}… ({more} more characters)"

    @contextlib.asynccontextmanager
    async def _step(self, kind: str, name: str, given: Any) -> AsyncIterator[Json]:
        id, began = next(self._ids), time.perf_counter()
        outcome: Json = {}
        await self._send("begin", id=id, kind=kind, name=name, input=self._shown(given))
        try:
            yield outcome
        except Exception as error:
            await self._send(
                "end", id=id, seconds=time.perf_counter() - began, error=explain(error)
            )
            raise
        await self._send("end", id=id, seconds=time.perf_counter() - began, **outcome)

    async def _request(self, context: ModelRequest, next: Next) -> None:
        said = "\n\n".join(f"[{m.role}]\n{_spoken(m)}" for m in context.request.messages)
        async with self._step("model", context.service.model_id, said) as outcome:
            await next(context)
            if reply := context.reply:
                outcome.update(output=self._shown(_spoken(reply.message)), usage=reply.usage)

    async def _model_call(self, context: ModelCall, next: Next) -> None:
        call = context.call
        async with self._step("call", call.name, call.raw_arguments or call.arguments) as outcome:
            await next(context)
            if (result := context.result) and result.error:
                outcome["error"] = explain(result.error)
            elif result:
                outcome["output"] = self._shown(result.text)

    async def _invocation(self, context: Invocation, next: Next) -> None:
        function = context.function
        if is_root := function is self._root:
            # It is inside the server's run but no step of it: the page is told how it ended.
            self._root, context.nested = None, False
        if context.call or is_root:
            await next(context)
            return
        given = {k: v for k, v in context.arguments.items() if k in function.signature.by_name}
        async with self._step("call", function.qualified_name, given) as outcome:
            await next(context)
            if context.result:
                outcome["output"] = self._shown(context.result.value)

    async def _approve(self, call: FunctionCall, context: object) -> Decision:
        id = secrets.token_urlsafe(16)
        self._approvals[id] = asyncio.get_running_loop().create_future()
        try:
            # Never cut short, since these are what is being approved.
            await self._send("approval", id=id, name=call.name, input=to_text(call.arguments))
            return await self._approvals[id]
        finally:
            del self._approvals[id]


def _listed(calls: Iterable[FunctionCall]) -> list[str]:
    return [f"→ {call.name} {to_text(call.arguments)}" for call in calls]


def _spoken(message: Message) -> str:
    return "\n".join(filter(None, [message.text, *_listed(message.calls)]))
