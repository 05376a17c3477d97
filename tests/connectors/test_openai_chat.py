import pytest

from kernlet import Image, ServiceError, Usage
from kernlet.transport.sse import EventDecoder
from tests.support.chats import AUTO, MANUAL, asking
from tests.support.provider import Raw, calls, delta, sse, whole

DONE = (delta({}, "stop"), "[DONE]")


def piece(arguments, **entry):
    function = {"arguments": arguments} | ({"name": entry.pop("name")} if "name" in entry else {})
    return delta({"tool_calls": [entry | {"function": function}]})


async def streamed(provider, *events):
    stream = provider.script(sse(*events)).kernel().chat_stream(asking(), MANUAL)
    text = "".join([chunk.text async for chunk in stream])
    assert text == stream.result.text
    return stream.result


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_events_survive_a_cut_at_every_pair_of_bytes(newline):
    body = "\ufeffdata: 雨\u2028\n\n: note\nevent: x\ndata:a\ndata:  b\n\n\ndata: end".encode()
    body = body.replace(b"\n", newline)
    for i in range(1, len(body)):
        for j in range(i + 1, len(body)):
            decoder = EventDecoder()
            events = [e for part in (body[:i], body[i:j], body[j:]) for e in decoder.feed(part)]
            assert events + decoder.finish() == ["雨\u2028".encode(), b"a\n b", b"end"]


async def test_a_run_survives_a_split_at_every_byte(provider):
    body = b"".join(calls(("f", {"x": "東京 🙂"}), text="Zoë!").render({"stream": True}, 0).parts)
    kernel = provider.kernel()
    for at in range(1, len(body)):
        provider.script(Raw([body[:at], 0.0, body[at:]], content_type="text/event-stream"))
        stream = kernel.chat_stream(asking(), MANUAL)
        assert "".join([chunk.text async for chunk in stream]) == "Zoë!"
        assert stream.result.calls[0].arguments == {"x": "東京 🙂"}


async def test_a_stream_cut_at_any_byte_before_its_finish_runs_nothing(provider):
    ran = []

    def pay(amount: int = 0):
        ran.append(amount)

    frames = calls(("p-pay", {"amount": 1000})).render({"stream": True}, 0).parts
    body, kernel = b"".join(frames[:-2]), provider.kernel(pay)
    for at in range(len(body) - 2):
        provider.script(Raw([body[:at]], content_type="text/event-stream"))
        with pytest.raises(ServiceError, match="before it was complete"):
            [chunk async for chunk in kernel.chat_stream(asking(), AUTO)]
    assert ran == []


A, B = '{"x":1}', '{"x":2}'


def with_new_ids(*pieces):
    return [piece(text, index=0, id=f"id{at}", name="f") for at, text in enumerate(pieces)]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (
            [
                piece('{"x":"a', index=0, id="1", name="f"),
                piece("{}", index=0),
                piece('b"}', index=0),
            ],
            ["a{}b"],
        ),
        ([piece(A, id="1", name="f"), piece(B, id="2", name="f")], [1, 2]),
        ([piece(A, index=0, name="f"), piece(B, index=0, name="f")], [1, 2]),
        ([piece(A, name="f"), piece("", name="f"), piece(B)], [1, 2]),
        ([piece(A, index=0, id="1", name="f"), piece(B, index=1, id="1", name="f")], [1, 2]),
        ([piece('{"x"', index=0, id="1", name="f"), piece(":1}", index=0, id="", name="f")], [1]),
        ([piece('{"x"', index=0, id="1", name="f"), piece(":1}", index=0, id="2")], [1]),
        ([piece(A, index=0, id="1", name="f"), piece(A, index=0, id="1", name="f")], [1]),
        ([piece(A, index=0, id="1", name="f"), piece("", index=0, name="f")], [1]),
        ([piece("", index=0, id="1"), piece({"x": 1}, index=0, name="f")], [1]),
        (with_new_ids("", '{"x"', ":", "1}", ""), [1]),
        (with_new_ids('{"x":', '{"y":1}', "}"), [{"y": 1}]),
        (with_new_ids(f"{A}\n", B), [1, 2]),
        ([*with_new_ids(A, ""), piece(B, index=0)], [1, 2]),
    ],
)
async def test_every_dialect_of_streamed_calls(provider, events, expected):
    made = (await streamed(provider, *events, *DONE)).calls
    assert [(call.name, call.arguments) for call in made] == [("f", {"x": x}) for x in expected]
    assert len({call.id for call in made}) == len(made)


@pytest.mark.parametrize(
    ("names", "ids", "expected"),
    [
        (("p-", "get_", "all"), ("1", None, None), ["p.get_all"]),
        (("p-get", "_all"), ("1", "2"), ["p.get_all"]),
        (("un", "known"), ("1", "1"), ["unknown"]),
        (("p-get", "p-get_all"), (None, None), ["p.get", "p.get_all"]),
    ],
)
async def test_a_name_may_come_in_pieces(provider, names, ids, expected):
    def get(): ...
    def get_all(x: int = 0): ...

    events = [piece("", index=0, id=id, name=name) for name, id in zip(names, ids, strict=True)]
    kernel = provider.script(sse(*events, piece(A, index=0), *DONE)).kernel(get, get_all)
    made = [chunk.call async for chunk in kernel.chat_stream(asking(), MANUAL) if chunk.call]
    assert ([call.name for call in made], made[-1].arguments) == (expected, {"x": 1})


@pytest.mark.parametrize("streamed_fields", [0, 1, 2, 3])
@pytest.mark.parametrize("beside", [{}, {"delta": {"content": ""}}])
async def test_a_closing_message_adds_only_what_no_delta_had(provider, streamed_fields, beside):
    call = {"index": 0, "id": "1", "function": {"name": "f", "arguments": A}}
    message = {"reasoning": "hm", "content": "Hi", "tool_calls": [call]}
    deltas = [delta({key: value}) for key, value in message.items()][:streamed_fields]
    last = {"choices": [{"message": message, "finish_reason": "stop", **beside}]}
    result = await streamed(provider, *deltas, last, "[DONE]")
    assert (result.choices[0].reasoning, result.text, len(result.calls)) == ("hm", "Hi", 1)


@pytest.mark.parametrize(
    ("content", "reasoning", "text"),
    [
        ("\n<think>a < b</think>\n\nYes", "a < b", "Yes"),
        ("<think>cut </th", "cut </th", ""),
        (" <thin", "", " <thin"),
        ("Use <think>x</think>", "", "Use <think>x</think>"),
    ],
)
@pytest.mark.parametrize("size", [1, 3, 100])
async def test_think_tags_are_reasoning(provider, content, reasoning, text, size):
    pieces = [delta({"content": content[at : at + size]}) for at in range(0, len(content), size)]
    result = await streamed(provider, *pieces, "[DONE]")
    assert (result.choices[0].reasoning, result.text) == (reasoning, text)


async def test_reasoning_and_signatures_go_back_with_a_call(provider):
    signed = {"google": {"thought_signature": "s"}}
    provider.script(
        sse(
            delta({"reasoning_content": "Think"}),
            delta({"reasoning_content": "ing"}),
            piece("{}", index=0, id="1", name="f", extra_content=signed),
            *DONE,
        )
    )
    [chunk async for chunk in provider.kernel().chat_stream(asking(), AUTO)]
    sent = provider.last["messages"][1]
    assert (sent["reasoning_content"], sent["tool_calls"][0]["extra_content"]) == (
        "Thinking",
        signed,
    )


async def test_choices_parts_refusals_and_usage(provider):
    usage = {
        "prompt_tokens": 9,
        "completion_tokens": 7,
        "prompt_tokens_details": {"cached_tokens": 4},
        "completion_tokens_details": {"reasoning_tokens": 3},
    }
    parts = [{"type": "thinking", "thinking": [{"text": "hm"}]}, {"type": "text", "text": "a"}]
    events = [
        delta({"content": "b"}, "stop", 1),
        delta({"content": parts}, "length"),
        delta({}, "stop"),
    ]
    result = await streamed(provider, *events, {"choices": [], "usage": usage})
    assert [str(choice) for choice in result.choices] == ["a", "b"]
    assert (result.finish_reason, result.usage) == ("length", Usage(9, 7, 4, 3))
    result = await streamed(provider, delta({"refusal": "No."}), *DONE)
    assert (result.text, result.finish_reason) == ("No.", "refusal")


async def test_a_server_that_does_not_stream_still_gives_chunks(provider):
    provider.script(whole({"choices": [{"message": {"content": "all"}}]}))
    assert [chunk.text async for chunk in provider.kernel().chat_stream(asking())] == ["all"]


async def test_settings_and_images_on_the_wire(provider):
    history = asking()
    history.add_user_message("See", Image.from_bytes(b"GIF89a"))
    await provider.kernel().chat(history, {"temperature": 0, "choices": 2, "extra": {"min_p": 0.1}})
    image = {"type": "image_url", "image_url": {"url": "data:image/gif;base64,R0lGODlh"}}
    assert provider.last.pop("messages")[1]["content"] == [{"type": "text", "text": "See"}, image]
    assert provider.last == {"model": "m", "temperature": 0, "n": 2, "min_p": 0.1}
