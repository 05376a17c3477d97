import asyncio
import contextlib
import json
import re
import socket
import time
import traceback
from email.utils import formatdate

import pytest

from kernlet import (
    AuthenticationError,
    ConfigurationError,
    ContentFilterError,
    ContextLengthError,
    Kernel,
    RateLimitError,
    ServiceError,
    UnavailableError,
)
from kernlet.connectors import OpenAIChat
from kernlet.transport import endpoint
from tests.support.chats import asking
from tests.support.provider import RESET, STALL, Provider, Raw, delta, sse, whole

KEY = "sk-not-a-real-key-123"


def failure(status, message="no", code=None, **headers):
    return whole({"error": {"message": message, "code": code}}, status, **headers)


def kernel_on(provider, **options):
    return Kernel(provider.service(**options))


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (failure(401), AuthenticationError),
        (failure(429, code="insufficient_quota"), AuthenticationError),
        (failure(429, "Request exceeds the context window per minute"), RateLimitError),
        (failure(400, code="context_length_exceeded"), ContextLengthError),
        (failure(400, code="content_filter"), ContentFilterError),
        (failure(503), UnavailableError),
        (failure(404), ServiceError),
        (failure(200, code=502), UnavailableError),
    ],
)
async def test_errors_say_what_to_do_next(provider, chat, reply, kind):
    reply.headers["x-request-id"] = "req-1"
    with pytest.raises(ServiceError) as caught:
        await chat(provider.script(reply).kernel(), asking())
    error, said = caught.value, json.loads(reply.parts[0])["error"]["message"]
    assert (type(error), error.status, error.request_id) == (kind, reply.status, "req-1")
    assert error.provider_message == said
    assert said in str(error)


def routed(raw):
    return {"error": {"message": "Provider returned error", "metadata": {"raw": raw}}}


@pytest.mark.parametrize(
    ("body", "said", "kind"),
    [
        (
            {"error": "Bad Request", "message": "not loaded"},
            "Bad Request: not loaded",
            ServiceError,
        ),
        ({"error": True, "message": "not loaded"}, "not loaded", ServiceError),
        ({"error": "No", "code": "context_length_exceeded"}, "No", ContextLengthError),
        (
            routed("prompt is too long"),
            "Provider returned error: prompt is too long",
            ContextLengthError,
        ),
        (routed(KEY), "Provider returned error: [key]", ServiceError),
    ],
)
async def test_an_error_keeps_all_that_was_said(provider, body, said, kind):
    with pytest.raises(ServiceError) as caught:
        await kernel_on(provider.script(whole(body, 400)), api_key=KEY).chat(asking())
    assert (caught.value.provider_message, type(caught.value)) == (said, kind)


@pytest.mark.parametrize(
    "option", [{"timeout": None}, {"timeout": 0}, {"max_retries": -1}, {"max_retries": None}]
)
def test_a_faulty_limit_is_named(provider, option):
    with pytest.raises(ConfigurationError, match=next(iter(option))):
        provider.service(**option)


async def test_a_header_replaces_the_usual_one_in_any_letter_case(provider):
    headers = {"authorization": "Token own", "user-agent": "mine"}
    await kernel_on(provider, api_key=KEY, headers=headers).chat(asking())
    sent = provider.received[0].headers
    assert {name: ", ".join(sent.getall(name)) for name in headers} == headers


async def test_outages_are_retried_up_to_the_limit(provider, chat):
    soon = {"retry-after-ms": "1"}
    provider.script(failure(503, **soon), failure(429, **soon), "ok", *[failure(500, **soon)] * 3)
    kernel = kernel_on(provider, max_retries=2)
    assert (await chat(kernel, asking())).text == "ok"
    with pytest.raises(UnavailableError):
        await chat(kernel, asking())
    assert len(provider.requests) == 6


async def test_a_reset_connection_is_retried(provider):
    kernel = kernel_on(provider.script(Raw([RESET])), max_retries=1)
    assert (await kernel.chat(asking())).text == "ok"


async def test_retry_after_is_honoured_unless_it_is_too_long(provider):
    in_an_hour = formatdate(time.time() + 3600, usegmt=True)
    provider.script(
        failure(429, **{"Retry-After": "0.7"}), failure(429, **{"Retry-After": in_an_hour})
    )
    start = time.monotonic()
    with pytest.raises(RateLimitError) as caught:
        await kernel_on(provider, max_retries=5).chat(asking())
    assert time.monotonic() - start >= 0.7
    assert (len(provider.requests), round(caught.value.retry_after, -2)) == (2, 3600)


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the local zone cannot be set")
async def test_a_retry_date_with_no_zone_is_in_gmt(provider, monkeypatch):
    provider.script(failure(429, **{"Retry-After": time.asctime(time.gmtime(time.time() + 3600))}))
    try:
        with monkeypatch.context() as patch, pytest.raises(RateLimitError) as caught:
            patch.setenv("TZ", "JST-9")
            time.tzset()
            await provider.kernel().chat(asking())
    finally:
        time.tzset()
    assert round(caught.value.retry_after, -2) == 3600


@pytest.mark.parametrize("ending", [[], [0.05, RESET], [STALL], [b'data: {"cho']])
async def test_a_cut_stream_is_an_error_and_is_not_retried_once_delivered(provider, ending):
    provider.script(sse(delta({"content": "half"}), *ending))
    history, texts = asking(), []
    with pytest.raises(UnavailableError):
        async for chunk in kernel_on(provider, max_retries=3, timeout=0.3).chat_stream(history):
            texts.append(chunk.text)
    assert (texts, len(provider.requests), len(history)) == (["half"], 1, 1)


async def test_a_slow_reader_is_not_a_stall(provider):
    provider.script(sse(*[delta({"content": "x" * 1000})] * 2000, delta({}, "stop")))
    stream = kernel_on(provider, timeout=0.3).chat_stream(asking())
    await anext(stream)
    await asyncio.sleep(0.6)
    assert len([chunk async for chunk in stream]) == 1999


async def test_each_request_stalls_at_its_own_time(provider):
    provider.default = Raw([STALL])
    patient, second, first = (
        asyncio.create_task(kernel_on(provider, max_retries=0, timeout=timeout).chat(asking()))
        for timeout in (60, 0.6, 0.1)
    )
    for task, seconds in ((first, "0.1"), (second, "0.6")):
        with pytest.raises(UnavailableError, match=f"for {seconds} s"):
            await task
    assert patient.cancel()
    with pytest.raises(asyncio.CancelledError):
        await patient


async def test_a_reply_that_came_while_the_loop_was_busy_is_no_stall(provider):
    provider.script(sse(delta({"content": "a"}), 0.1, delta({"content": "b"}, "stop")))
    texts = []
    async for chunk in kernel_on(provider, timeout=0.5).chat_stream(asking()):
        if not texts:
            asyncio.get_running_loop().call_later(0.02, time.sleep, 0.8)
        texts.append(chunk.text)
    assert texts == ["a", "b"]


async def test_a_busy_loop_is_no_stall_when_another_request_falls_due(provider):
    provider.script("first", sse(0.8, delta({"content": "second"}, "stop")))
    await kernel_on(provider, timeout=0.4).chat(asking())
    loop = asyncio.get_running_loop()

    def busy():
        """Past the first request's time, and in the loop's next turn past the second's."""
        time.sleep(0.4)
        loop.call_soon(time.sleep, 1)

    loop.call_later(0.1, busy)
    assert (await kernel_on(provider, timeout=1.2).chat(asking())).text == "second"


@pytest.mark.parametrize("size", [1, 30_000_000])
async def test_a_server_that_never_answers(size):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        kernel = Kernel(OpenAIChat("m", base_url=url, max_retries=0, timeout=0.2))
        with pytest.raises(UnavailableError, match=r"sent nothing for 0\.2 s"):
            await kernel.chat(asking("x" * size))


async def test_a_server_that_is_not_listening():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(UnavailableError, match="cannot be reached"):
            await Kernel(OpenAIChat("m", base_url=url, max_retries=0)).chat(asking())


@pytest.mark.parametrize("content_type", ["application/json", "text/event-stream"])
async def test_a_reply_has_a_size_limit(provider, content_type):
    endless = Raw(
        [b"x" * 2**20] * (endpoint.MAX_REPLY_BYTES // 2**20 + 1), content_type=content_type
    )
    with pytest.raises(ServiceError, match="more than 128 MiB"):
        await provider.script(endless).kernel().chat(asking())


@pytest.mark.parametrize("body", [b"<html>Sign in</html>", b"", b"{}", b"[]", b'{"choices": 3}'])
async def test_a_reply_that_is_not_an_answer(provider, chat, body):
    with pytest.raises(ServiceError, match="cannot be read"):
        await chat(provider.script(Raw([body])).kernel(), asking())


@pytest.mark.parametrize(
    "reply", [failure(401, f"Bad key {KEY}"), Raw([KEY.encode()]), Raw([RESET]), sse(KEY, "[DONE]")]
)
async def test_a_key_is_in_no_error_or_repr(provider, reply):
    service = provider.script(reply).service(api_key=f"{KEY}\n")
    with pytest.raises(ServiceError) as caught:
        await Kernel(service).chat(asking())
    error = caught.value
    assert provider.received[0].headers["Authorization"] == f"Bearer {KEY}"
    assert (
        KEY not in f"{traceback.format_exception(error)} {vars(error)} {service!r} {vars(service)}"
    )
    assert (error.__cause__, error.__context__) == (None, None)


async def test_redirects_and_cookies_are_not_followed(provider):
    elsewhere = Provider()
    try:
        moved = Raw([], 307, headers={"Location": elsewhere.url, "Set-Cookie": "a=b"})
        kernel = kernel_on(provider.script(moved), api_key=KEY)
        with pytest.raises(ServiceError, match="redirects"):
            await kernel.chat(asking())
        await kernel.chat(asking())
        assert (elsewhere.received, provider.received[1].headers.get("Cookie")) == ([], None)
    finally:
        elsewhere.close()


async def test_the_environments_key_goes_only_to_the_environments_address(provider, monkeypatch):
    with pytest.raises(AuthenticationError, match="OPENAI_API_KEY"):
        Kernel("openai:m")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    await provider.kernel().chat(asking())
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/?tenant=a")
    await Kernel("openai:m").chat(asking())
    first, second = provider.received
    assert ("Authorization" in first.headers, "Authorization" in second.headers) == (False, True)
    assert (second.path, second.query) == ("/v1/chat/completions", {"tenant": "a"})


async def test_the_proxy_variables_are_honoured(provider, monkeypatch):
    proxy = Provider().script("by proxy")
    try:
        monkeypatch.setenv("http_proxy", proxy.origin)
        assert (await provider.kernel().chat(asking())).text == "ok"
        monkeypatch.setenv("no_proxy", "other")
        assert (await provider.kernel().chat(asking())).text == "by proxy"
    finally:
        proxy.close()


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"base_url": "localhost:8080"}, "base_url must be"),
        ({"api_key": f"{KEY}\r\nX: y"}, "header Authorization takes only"),
        ({"headers": {"X-Count": 3}}, "header X-Count takes only"),
        ({"headers": {f"X-Key: {KEY}": ""}}, "header's name"),
        ({"timeout": None}, "timeout is a number of seconds"),
        ({"max_retry": 1}, "OpenAIChat has no option 'max_retry'. Did you mean 'max_retries'"),
    ],
)
def test_a_faulty_option_is_named(provider, options, problem):
    with pytest.raises(ConfigurationError, match=problem) as caught:
        provider.service(**options)
    assert KEY not in str(caught.value)


async def test_there_is_no_cap_on_connections(provider):
    provider.default = sse(delta({"content": "a"}), STALL)
    streams = [provider.kernel().chat_stream(asking()) for _ in range(150)]
    assert len(await asyncio.wait_for(asyncio.gather(*map(anext, streams)), 20)) == 150
    await asyncio.gather(*(stream.aclose() for stream in streams))


async def test_not_found_points_to_the_model_and_the_address(provider):
    with pytest.raises(ServiceError, match="model's name, and the base URL"):
        await kernel_on(provider.script(failure(404))).chat(asking())


@pytest.mark.parametrize(
    ("status", "hint", "requests"),
    [(500, "false", 1), (429, "false", 1), (400, "true", 3), (409, None, 3), (400, None, 1)],
)
async def test_the_servers_word_on_retrying_is_obeyed(provider, status, hint, requests):
    hints = {"x-should-retry": hint} if hint else {}
    provider.default = failure(status, **hints, **{"retry-after-ms": "1"})
    with pytest.raises(ServiceError) as caught:
        await kernel_on(provider, max_retries=2).chat(asking())
    assert (len(provider.requests), caught.value.retryable) == (requests, requests > 1)


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (400, "You have reached your specified workspace API usage limits."),
        (429, "You have reached your API usage limits: none is left."),
    ],
)
async def test_a_spending_limit_is_not_retried(provider, status, message):
    provider.default = whole({"error": {"message": message}}, status)
    with pytest.raises(AuthenticationError, match="spending limit"):
        await kernel_on(provider, max_retries=2).chat(asking())
    assert len(provider.requests) == 1


@pytest.mark.parametrize("pause", [None, 0.02])
@pytest.mark.parametrize(("name", "connections"), [("llama.cpp", 2), ("other", 1)])
async def test_a_connection_that_llama_cpp_will_close_is_not_reused(name, connections, pause):
    body = b"".join(sse(delta({"content": "ok"}, "stop"), "[DONE]").parts)
    head = (
        f"HTTP/1.1 200 OK\r\nServer: {name}\r\nContent-Type: text/event-stream\r\n"
        f"Content-Length: {len(body)}\r\n\r\n"
    )
    writers = []

    async def answer(reader, writer):
        writers.append(writer)
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError):
            while True:
                request = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(re.search(rb"Content-Length: (\d+)", request)[1]))
                writer.write(head.encode())
                if pause:
                    await asyncio.sleep(pause)
                writer.write(body)

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        kernel = Kernel(OpenAIChat("m", base_url=url, max_retries=0))
        for _ in range(2):
            assert [chunk.text async for chunk in kernel.chat_stream(asking())] == ["ok"]
        for writer in writers:
            writer.close()
    assert len(writers) == connections
