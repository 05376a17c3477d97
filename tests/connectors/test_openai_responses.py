import pytest

from kernlet import KernelWarning, ServiceError, UnavailableError
from tests.support.chats import AUTO, asking
from tests.support.formats import SIGNATURE, Say, named_events, responses
from tests.support.provider import sse, whole
from tests.support.vendors import Vendor


@pytest.fixture
def openai(provider):
    return Vendor("responses", provider)


def f():
    pass


async def test_reasoning_goes_back_with_the_items_that_it_led_to(openai, chat):
    openai.script(Say("Wait", (("p-f", {}),), "hm"))
    history = asking()
    await chat(openai.kernel(f), history, AUTO | {"reasoning_effort": "low"})
    body = openai.last
    assert [item.get("id") for item in body["input"]] == [None, "rs_1", "msg_1", "fc_1_0", None]
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])
    assert body["reasoning"] == {"effort": "low", "summary": "auto"}

    await chat(openai.kernel(f, model="gpt-4o"), history, AUTO)
    assert not any("id" in item for item in openai.last["input"])
    assert SIGNATURE not in str(openai.last) and "include" not in openai.last


async def test_reasoning_that_led_to_nothing_is_not_sent_back(openai, chat):
    history = asking()
    await chat(openai.script(Say(thought="hm", ending="length")).kernel(), history)
    await chat(openai.kernel(), history)
    assert openai.last["input"] == [{"role": "user", "content": "question"}]


async def test_a_refusal(openai, chat):
    result = await chat(openai.script(Say("I cannot.", ending="refusal")).kernel(), asking())
    assert (result.text, result.finish_reason) == ("I cannot.", "refusal")


@pytest.mark.parametrize("left_out", [b".delta", b"output_item", b"output_"])
async def test_a_stream_that_lacks_a_kind_of_event(openai, left_out):
    frames = responses(Say("a b", (("p-f", {}),), "c d"), True).parts
    openai.script(sse(*(frame for frame in frames if left_out not in frame.split(b"\n")[0])))
    stream = openai.kernel(f).chat_stream(asking(), {"function_call_behavior": "manual"})
    assert "".join([chunk.text async for chunk in stream]) == "a b"
    (message,) = stream.result.choices
    assert (message.reasoning, [call.error for call in message.calls]) == ("c d", [None])


async def test_a_response_that_failed_or_is_not_ready(openai):
    failed = {"status": "failed", "error": {"code": "server_error", "message": "Broke"}}
    openai.script(
        named_events([{"type": "response.failed", "response": failed}]),
        whole({"status": "queued", "output": []}),
    )
    with pytest.raises(UnavailableError, match="Broke"):
        await openai.kernel().chat(asking())
    with pytest.raises(ServiceError, match="queued"):
        await openai.kernel().chat(asking())


async def test_the_least_token_limit(openai):
    with pytest.warns(KernelWarning, match="below 16"):
        await openai.kernel().chat(asking(), {"max_tokens": 5})
    assert openai.last["max_output_tokens"] == 16
