import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernlet import (
    AuthenticationError,
    ChatService,
    ConfigurationError,
    EmbeddingService,
    Kernel,
    Message,
    UnavailableError,
)
from kernlet.connectors import FallbackService, LimitedService, OpenAIEmbedding
from kernlet.services import Reply
from tests.support.chats import AUTO, asking
from tests.support.formats import Say
from tests.support.provider import STALL, call, delta, sse, whole
from tests.support.vendors import Vendor


def failure(status, message="no"):
    return whole({"error": {"message": message}}, status)


def f():
    return "done"


def two(provider):
    return Kernel(FallbackService(provider.service("first"), provider.service("second")))


@pytest.mark.parametrize("status", [429, 503])
async def test_an_outage_in_a_run_moves_to_another_provider(provider, chat, status):
    claude = Vendor("anthropic", provider.script(call("p-f"), failure(status))).script(Say("Here"))
    kernel = Kernel(FallbackService(provider.service(), claude.service()))
    kernel.add_plugin([f], "p")
    assert (await chat(kernel, asking(), AUTO)).text == "Here"
    assert [received.path for received in provider.received][1:] == [
        "/v1/chat/completions",
        "/v1/messages",
    ]


async def test_other_errors_and_half_delivered_streams_do_not_move_on(provider):
    kernel = two(provider.script(failure(401), sse(delta({"content": "half"}))))
    with pytest.raises(AuthenticationError):
        await kernel.chat(asking())
    with pytest.raises(UnavailableError):
        [chunk async for chunk in kernel.chat_stream(asking())]
    assert [body["model"] for body in provider.requests] == ["first", "first"]


async def test_when_all_are_down_every_outage_is_told(provider):
    with pytest.raises(UnavailableError, match="later one") as caught:
        await two(provider.script(failure(503, "earlier one"), failure(503, "later one"))).chat(
            asking()
        )
    assert "earlier one" in caught.value.__notes__[0]


async def test_a_wrapper_is_of_the_kind_that_it_wraps(provider):
    same, other = (OpenAIEmbedding(name, base_url=provider.url, max_retries=0) for name in "ab")
    service = LimitedService(FallbackService(same, same), 1)
    assert (isinstance(service, EmbeddingService), isinstance(service, ChatService)) == (
        True,
        False,
    )
    provider.script(failure(503), whole({"data": [{"embedding": [1]}]}))
    assert (await service.embed("a")).vectors == [[1]]
    for services in ((), (same, other), (same, provider.service()), ([same],)):
        with pytest.raises(ConfigurationError):
            FallbackService(*services)
    with pytest.raises(ConfigurationError, match="max_concurrent"):
        LimitedService(same, 0)


class Counting:
    """Holds each request until `together` are in, and notes the most that ever were."""

    model_id = "counting"

    def __init__(self, together):
        self.inside, self.most = set(), 0
        self._barrier = threading.Barrier(together, timeout=20)

    async def complete(self, request, emit=None):
        self.inside.add(id(request))
        self.most = max(self.most, len(self.inside))
        await asyncio.to_thread(self._barrier.wait)
        self.inside.remove(id(request))
        return Reply(Message.of("assistant", "ok"))


def test_one_limit_holds_across_event_loops():
    counting = Counting(3)
    kernel = Kernel(LimitedService(counting, 3))

    async def crowd():
        return await asyncio.gather(*(kernel.chat(asking()) for _ in range(9)))

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: asyncio.run(crowd()), range(4)))
    assert (sum(map(len, results)), counting.most) == (36, 3)


async def test_cancelled_requests_give_their_places_back(provider):
    provider.script(sse(delta({"content": "a"}), STALL))
    kernel = Kernel(LimitedService(provider.service(), 1))
    async with asyncio.timeout(20):
        stream = kernel.chat_stream(asking())
        await anext(stream)
        waiting = [asyncio.create_task(kernel.chat(asking())) for _ in range(3)]
        await asyncio.sleep(0)
        waiting[0].cancel()
        await stream.aclose()
        waiting[1].cancel()
        assert (await waiting[2]).text == (await kernel.chat(asking())).text == "ok"


async def test_a_reader_may_make_requests_of_its_own(provider):
    kernel = Kernel(LimitedService(provider.script("a b").service(), 1))
    async with asyncio.timeout(20):
        inner = [(await kernel.chat(asking())).text async for _ in kernel.chat_stream(asking())]
    assert inner == ["ok", "ok"]
