"""Services that wrap services: a fallback for outages, and a limit on concurrent requests."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from msgspec.structs import replace

from kernlet.connectors.model_strings import service_from_string
from kernlet.contents import Chunk, Emit, Image
from kernlet.errors import ConfigurationError, RateLimitError, UnavailableError
from kernlet.options import whole_number
from kernlet.runtime.semaphores import SharedSemaphore
from kernlet.services import ChatRequest, Embeddings, Reply, Service
from kernlet.settings import DEFAULT_SETTINGS, PromptExecutionSettings

Request = Callable[[Any, Emit | None], Awaitable[Any]]
"""Puts one request to the service that it is given."""

_log = logging.getLogger("kernlet")


class _Wrapper(ABC):
    """Is of those kinds of service that all of the wrapped ones are, and of no other."""

    complete: Callable[..., Awaitable[Reply]]
    generate: Callable[..., Awaitable[Reply]]
    embed: Callable[..., Awaitable[Embeddings]]
    create_image: Callable[..., Awaitable[list[Image]]]

    def __init__(self, services: Sequence[Service | str]) -> None:
        self._services = [service_from_string(s) if isinstance(s, str) else s for s in services]
        shared = [
            method
            for method in ("complete", "generate", "embed", "create_image")
            if all(hasattr(service, method) for service in self._services)
        ]
        if not services or not shared:
            given = ", ".join(type(service).__name__ for service in self._services) or "none"
            raise ConfigurationError(
                f"{type(self).__name__} wraps services of one kind, and was given: {given}."
            )
        for method in shared:
            setattr(self, method, getattr(self, f"_{method}"))
        self.model_id = self._services[0].model_id
        self.profile = getattr(self._services[0], "profile", None)
        first, *rest = [getattr(service, "vendor", None) for service in self._services]
        self.vendor = first if all(vendor == first for vendor in rest) else None

    @abstractmethod
    async def _send(self, request: Request, emit: Emit | None = None) -> Any: ...

    async def _complete(self, request: ChatRequest, emit: Emit | None = None) -> Any:
        return await self._send(lambda service, emit: service.complete(request, emit), emit)

    async def _generate(
        self,
        prompt: str,
        settings: PromptExecutionSettings = DEFAULT_SETTINGS,
        emit: Emit | None = None,
    ) -> Any:
        return await self._send(
            lambda service, emit: service.generate(prompt, settings, emit), emit
        )

    async def _embed(self, texts: str | Sequence[str]) -> Any:
        return await self._send(lambda service, _: service.embed(texts))

    async def _create_image(self, prompt: str, *, size: str | None = None, count: int = 1) -> Any:
        return await self._send(
            lambda service, _: service.create_image(prompt, size=size, count=count)
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self._services))})"


class FallbackService(_Wrapper):
    """Asks each service in turn, and moves on when one is unavailable or rate-limited.

    Any other error is raised at once, and so is one that comes after a chunk has been delivered.
    Each request begins with the first service, whose `model_id` and `profile` this has.
    """

    def __init__(self, *services: Service | str) -> None:
        super().__init__(services)
        if hasattr(self, "embed") and any(s.model_id != self.model_id for s in self._services):
            raise ConfigurationError(
                "Vectors of different models cannot be compared, so embedding services that "
                "stand in for one another must have the same model_id."
            )

    async def _send(self, request: Request, emit: Emit | None = None) -> Any:
        delivered = False

        async def deliver(chunks: list[Chunk]) -> None:
            nonlocal delivered
            if emit and chunks:
                delivered = True
                await emit(chunks)

        outages: list[str] = []
        for service in self._services:
            try:
                answer = await request(service, deliver if emit else None)
                if outages and isinstance(answer, Reply) and answer.model is None:
                    return replace(answer, model=service.model_id)
                return answer
            except (UnavailableError, RateLimitError) as error:
                if delivered or len(outages) + 1 == len(self._services):
                    for outage in outages:
                        error.add_note(f"Before that: {outage}")
                    raise
                outages.append(str(error))
                _log.warning("Falling back from %s: %s", service.model_id, error)


class LimitedService(_Wrapper):
    """Lets at most `max_concurrent` requests reach a service at once, from any loop or thread."""

    def __init__(self, service: Service | str, max_concurrent: int) -> None:
        super().__init__([service])
        self._semaphore = SharedSemaphore(whole_number("max_concurrent", max_concurrent))

    async def _send(self, request: Request, emit: Emit | None = None) -> Any:
        if emit is None:
            return await self._in_turn(request, None)
        # A request must not hold its place while it waits for its reader, who may be waiting for
        # a place itself. So it runs ahead, and its chunks queue here.
        queue: asyncio.Queue[list[Chunk] | None] = asyncio.Queue()
        running = asyncio.ensure_future(self._in_turn(request, queue.put))
        running.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while (chunks := await queue.get()) is not None:
                await emit(chunks)
            return running.result()
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)

    async def _in_turn(self, request: Request, emit: Emit | None) -> Any:
        async with self._semaphore:
            return await request(self._services[0], emit)
