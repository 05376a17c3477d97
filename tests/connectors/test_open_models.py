"""Open models behind servers that pass on the models' own markup and limits."""

import html
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernlet import ChatHistory, Kernel, KernelWarning, Message
from kernlet.connectors.openai.chat_requests import ChatCodec
from kernlet.services import ChatRequest, Tool, Toolset
from tests.support.chats import AUTO, asking
from tests.support.provider import Turn, calls, delta, sse, whole

BARE = '{"name": "p-weather", "arguments": {"city": "Oslo", "days": 2}}'
ARGUMENTS = '{"city": "Oslo", "days": 2}'
TAGGED = f"<tool_call>\n{BARE}\n</tool_call>"


@pytest.fixture
def ran():
    return []


@pytest.fixture
def kernel(provider, ran):
    def weather(city: str, days: int) -> str:
        ran.append((city, days))
        return "snow"

    return provider.kernel(weather)


async def streamed(kernel, settings=None):
    stream = kernel.chat_stream(asking(), settings)
    return [chunk async for chunk in stream], stream.result


@pytest.mark.parametrize(
    "text",
    [
        BARE,
        TAGGED,
        f"<think>I need it.</think>\n\n{TAGGED}",
        "<|python_tag|>" + BARE.replace("arguments", "parameters"),
        f"[TOOL_CALLS] [{BARE}]",
        f"[TOOL_CALLS]p-weather[ARGS]{ARGUMENTS}",
        f"<function=p-weather>{ARGUMENTS}</function>",
        "<tool_call>\n<function=p-weather>\n<parameter=city>\nOslo\n</parameter>\n"
        "<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>",
        "<tool_call>p-weather\n<arg_key>city</arg_key><arg_value>Oslo</arg_value>"
        "<arg_key>days</arg_key><arg_value>2</arg_value></tool_call>",
    ],
)
async def test_a_call_that_is_left_in_the_text_runs(provider, kernel, ran, text):
    provider.script(text, "Snow.", text, "Snow.")
    assert (await kernel.chat(asking(), AUTO)).text == "Snow."
    chunks, _ = await streamed(kernel, AUTO)
    assert ("".join(chunk.text for chunk in chunks), ran) == ("Snow.", [("Oslo", 2)] * 2)
    assert provider.last["messages"][1]["tool_calls"][0]["function"]["name"] == "p-weather"


async def test_several_calls_in_the_text(provider, kernel, ran):
    provider.script(f"{TAGGED}\n{TAGGED.replace('Oslo', 'Lima')}")
    await kernel.chat(asking(), AUTO)
    assert sorted(ran) == [("Lima", 2), ("Oslo", 2)]


@pytest.mark.parametrize(
    ("question", "reply", "settings"),
    [
        ("How?", f"You would write {TAGGED}", {}),
        ("How?", f"{TAGGED} is what you would write.", {}),
        ("How?", f"```json\n{BARE}\n```", {}),
        (f"Repeat this: {TAGGED}", TAGGED, {}),
        ("Show the JSON that you would send, but do not send it.", BARE, {}),
        ("Describe a call.", BARE, {"response_format": "json"}),
        ("Weather?", f"{TAGGED}{TAGGED.replace('weather', 'other')}", {}),
        ("Weather?", Turn(BARE, finish="length"), {}),
        ("Weather?", f"<tool_call>{BARE[:-5]}", {}),
    ],
)
async def test_text_that_may_only_quote_a_call_is_reported_and_never_runs(
    provider, kernel, ran, chat, question, reply, settings
):
    provider.script(reply)
    with pytest.warns(KernelWarning, match="so it was not run"):
        result = await chat(kernel, asking(question), AUTO | settings)
    assert (result.text, ran) == (getattr(reply, "text", reply), [])


async def test_a_call_that_a_function_returned_is_not_run_when_it_is_repeated(
    provider, kernel, ran
):
    kernel.add_plugin([lambda: TAGGED], "web")
    provider.script(calls(("web-lambda", {})), TAGGED)
    with pytest.warns(KernelWarning, match="so it was not run"):
        assert ((await kernel.chat(asking(), AUTO)).text, ran) == (TAGGED, [])


@pytest.mark.parametrize(
    ("reply", "behavior"),
    [(TAGGED, "none"), (TAGGED, None), ('{"name": "Ada", "arguments": 3}', "auto"), ("{", "auto")],
)
async def test_other_text_is_the_answer(provider, kernel, ran, reply, behavior):
    provider.script(reply)
    chunks, result = await streamed(kernel, {"function_call_behavior": behavior})
    assert ("".join(chunk.text for chunk in chunks), result.text, ran) == (reply, reply, [])


async def test_arguments_that_are_encoded_twice(provider, kernel, ran, chat):
    provider.script(calls(("p-weather", json.dumps(ARGUMENTS))))
    await chat(kernel, asking(), AUTO)
    assert ran == [("Oslo", 2)]


THOUGHTFUL = "Two and two.\n</think>\n\nIt is four."


async def test_thinking_that_the_template_opened_is_kept_out_of_the_answer(provider):
    provider.default = THOUGHTFUL
    chunks, result = await streamed(Kernel(provider.service("DeepSeek-R1-Distill-Qwen-32B")))
    assert [chunk.text for chunk in chunks if chunk.text] == ["It", " is", " four."]
    assert chunks[0].reasoning == result.choices[0].reasoning == "Two and two.\n"
    assert (await provider.kernel().chat(asking())).text == result.text == "It is four."


async def test_an_unknown_model_is_known_after_one_reply(provider):
    provider.default, kernel = THOUGHTFUL, provider.kernel()
    with pytest.warns(KernelWarning, match="opens_thinking"):
        assert (await streamed(kernel))[1].text == "It is four."
    assert "".join(chunk.text for chunk in (await streamed(kernel))[0]) == "It is four."


async def test_an_answer_streams_when_the_server_keeps_the_thinking_apart(provider):
    deltas = [{"reasoning_content": "Hm."}, {"content": "A"}, {"content": " </think> tag"}]
    provider.script(sse(*map(delta, deltas), delta({}, "stop")))
    chunks, result = await streamed(Kernel(provider.service("Qwen3.6-27B")))
    assert ([c.text for c in chunks], result.text) == (["", "A", " </think> tag"], "A </think> tag")


@pytest.mark.parametrize(
    "text", ["End it with </think>, always.", "```\n</think>\n```", "Write <think>\n</think>"]
)
async def test_an_answer_about_the_tag_is_whole(provider, chat, text):
    assert (await chat(provider.script(text).kernel(), asking())).text == text


PIECES = ["\n", " ", "a", "</", "think>", "<think>", "</think>", "{", '"name"', BARE, "<tool_call>"]


@given(st.lists(st.sampled_from(PIECES), max_size=8), st.integers(1, 9))
def test_a_stream_has_the_text_of_its_reply_however_it_is_cut(pieces, size):
    text = "".join(pieces)
    request = ChatRequest([], tools=Toolset([Tool("p.weather", "", {})]))
    one, two = (ChatCodec("qwq", "", lambda _: None).decoder(request) for _ in range(2))
    chunks = []
    for start in range(0, len(text), size):
        one.read_event(json.dumps(delta({"content": text[start : start + size]})).encode())
        chunks += one.take_chunks()
    one.read_event(json.dumps(delta({}, "stop")).encode())
    chunks += one.take_chunks()
    message = one.finish().message
    chunks += one.take_chunks()
    two.read_body(json.dumps({"choices": [{"message": {"content": text}}]}).encode())
    unstreamed = two.finish().message
    assert "".join(chunk.text for chunk in chunks) == message.text == unstreamed.text
    assert len(message.calls) == len(unstreamed.calls)


def with_three_system_messages():
    roles = ("system", "developer", "user", "system")
    return ChatHistory(messages=[Message.of(role, str(n)) for n, role in enumerate(roles)])


@pytest.mark.parametrize(
    "options", [{"preset": "vllm"}, {"preset": "ollama"}, {"model": "openai/gpt-oss-20b"}]
)
async def test_system_messages_become_one(provider, options):
    await Kernel(provider.service(**options)).chat(with_three_system_messages())
    assert provider.said == [("system", "0\n\n1\n\n3"), ("user", "2")]


async def test_any_server_may_ask_for_one_system_message(provider, chat):
    provider.script(whole({"error": {"message": "System message must be at the beginning."}}, 400))
    kernel = provider.kernel()
    for _ in range(2):
        await chat(kernel, with_three_system_messages())
    assert [len(body["messages"]) for body in provider.requests] == [4, 2, 2]


GLM = "<tool_call>\np-weather<arg_key>city</arg_key><arg_value>Oslo</arg_value></tool_call>"


@pytest.mark.parametrize(
    ("page", "reply"),
    [
        ({"body": TAGGED}, TAGGED),
        ([BARE], BARE),
        ({"body": json.dumps({"comment": TAGGED})}, TAGGED),
        ({"body": GLM}, GLM),
        (html.escape(TAGGED), TAGGED),
        (str(json.loads(BARE)), BARE),
    ],
)
async def test_a_call_that_was_shown_with_escapes_is_not_run_when_it_is_repeated(
    provider, kernel, ran, page, reply
):
    kernel.add_plugin([lambda: page], "web")
    provider.script(calls(("web-lambda", {})), reply)
    with pytest.warns(KernelWarning, match="so it was not run"):
        assert ((await kernel.chat(asking(), AUTO)).text, ran) == (reply, [])


async def test_json_that_was_asked_for_streams_though_it_begins_like_a_call(provider, kernel):
    provider.script('{"name": "Ada", "age": 36}')
    chunks, _ = await streamed(kernel, AUTO | {"response_format": "json"})
    assert [chunk.text for chunk in chunks] == ['{"name":', ' "Ada",', ' "age":', " 36}"]


@pytest.mark.parametrize(
    ("preset", "model"), [("deepseek", "deepseek-v4-pro"), ("dashscope", "qwen3.6-plus")]
)
async def test_a_hosted_models_answer_streams_when_it_does_not_think(provider, preset, model):
    provider.script("It is four.")
    chunks, _ = await streamed(Kernel(provider.service(model, preset=preset)))
    assert [chunk.text for chunk in chunks] == ["It", " is", " four."]


async def test_a_request_without_thinking_says_nothing_about_the_others(provider):
    provider.script(THOUGHTFUL, "It is four.", THOUGHTFUL)
    kernel = Kernel(provider.service("Qwen3.6-27B"))
    for settings in ({}, {"reasoning_effort": "none"}, {}):
        chunks, _ = await streamed(kernel, settings)
        assert [chunk.text for chunk in chunks if chunk.text] == ["It", " is", " four."]


async def test_a_stream_is_let_go_at_a_tag_that_ends_no_thinking(provider):
    provider.script("Write <think> and </think> around it.")
    chunks, _ = await streamed(Kernel(provider.service("Qwen3.6-27B")))
    assert [chunk.text for chunk in chunks] == ["Write <think> and </think>", " around", " it."]
