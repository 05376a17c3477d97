import pytest

from kernlet import ContentFilterError, Image, KernelWarning, RateLimitError, UnavailableError
from tests.support.chats import AUTO, asking
from tests.support.formats import SIGNATURE
from tests.support.provider import sse, whole
from tests.support.vendors import Vendor


@pytest.fixture
def gemini(provider):
    return Vendor("gemini", provider)


def candidate(*parts, **more):
    return {"content": {"parts": list(parts)}, **more}


def f():
    pass


async def test_the_path_names_the_model_and_the_method(gemini, provider):
    kernel = gemini.kernel(model="models/a b", base_url=provider.origin)
    await kernel.chat(asking())
    [chunk async for chunk in kernel.chat_stream(asking())]
    assert [(received.path, received.query) for received in provider.received] == [
        ("/v1beta/models/a%20b:generateContent", {}),
        ("/v1beta/models/a%20b:streamGenerateContent", {"alt": "sse"}),
    ]


@pytest.mark.parametrize(
    ("model", "effort", "expected"),
    [
        ("2.5-flash", "none", {"thinkingBudget": 0, "includeThoughts": False}),
        ("2.5-pro", "medium", {"thinkingBudget": 8192, "includeThoughts": True}),
        ("3-flash-preview", "minimal", {"thinkingLevel": "MINIMAL", "includeThoughts": True}),
        ("flash-latest", "high", {"thinkingLevel": "HIGH", "includeThoughts": True}),
    ],
)
async def test_effort_for_each_generation(gemini, model, effort, expected):
    extra = {"generationConfig": {"seed": 1}}
    settings = {"reasoning_effort": effort, "extra": extra}
    await gemini.kernel(model=f"gemini-{model}").chat(asking(), settings)
    assert gemini.last["generationConfig"] == {"thinkingConfig": expected, "seed": 1}


@pytest.mark.parametrize(
    ("model", "effort"), [("2.0-flash", "low"), ("2.5-pro", "none"), ("3-pro-preview", "medium")]
)
async def test_an_effort_that_a_model_lacks_is_reported(gemini, model, effort):
    with pytest.warns(KernelWarning, match="reasoning_effort"):
        await gemini.kernel(model=f"gemini-{model}").chat(asking(), {"reasoning_effort": effort})


async def test_an_older_model_is_told_the_schema_when_it_has_tools(gemini):
    wanted = {"type": "object", "properties": {"plum": {"type": "string"}}}
    kernel = gemini.kernel(f, model="gemini-2.5-flash")
    await kernel.chat(asking(), AUTO | {"response_format": wanted})
    assert "generationConfig" not in gemini.last
    assert "plum" in gemini.last["systemInstruction"]["parts"][0]["text"]


async def test_several_choices(gemini):
    stop = {"finishReason": "STOP"}
    gemini.script(
        sse(
            {"candidates": [candidate({"text": "b"}, index=1, **stop), candidate({"text": "a"})]},
            {"candidates": [candidate({"text": "!"}, **stop)]},
        )
    )
    stream = gemini.kernel(model="gemini-2.5-flash").chat_stream(asking(), {"choices": 2})
    assert [chunk.text async for chunk in stream] == ["a", "!"]
    assert [choice.text for choice in stream.result.choices] == ["a!", "b"]
    assert gemini.last["generationConfig"] == {"candidateCount": 2}


async def test_code_and_pictures_go_back_as_they_came(gemini):
    parts = [
        {"text": "Look", "thoughtSignature": SIGNATURE},
        {"executableCode": {"language": "PYTHON", "code": "1"}},
        {
            "inlineData": {"mimeType": "image/gif", "data": "R0lGODlh"},
            "thoughtSignature": "b3RoZXI=",
        },
    ]
    kernel, history = gemini.script(whole({"candidates": [candidate(*parts)]})).kernel(), asking()
    await kernel.chat(history)
    assert Image.from_bytes(b"GIF89a") in history[-1].parts
    await kernel.chat(history)
    assert gemini.last["contents"][1]["parts"] == parts


@pytest.mark.parametrize(
    ("body", "kind", "said"),
    [
        ({"promptFeedback": {"blockReason": "SAFETY"}}, ContentFilterError, "SAFETY"),
        (
            {"candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}]},
            UnavailableError,
            "MALFORMED",
        ),
    ],
)
@pytest.mark.parametrize("send", [whole, sse])
async def test_a_200_with_no_answer_is_an_error(gemini, send, body, kind, said):
    with pytest.raises(kind, match=said):
        await gemini.script(send(body)).kernel().chat(asking())


async def test_the_wait_after_a_rate_limit_is_in_the_body(gemini):
    error = {"message": "Quota", "details": [{"links": []}, {"retryDelay": "150s"}]}
    with pytest.raises(RateLimitError) as caught:
        await gemini.script(whole({"error": error}, 429)).kernel(max_retries=2).chat(asking())
    assert (caught.value.retry_after, len(gemini.provider.requests)) == (150, 1)


@pytest.mark.parametrize("setting", [{"choices": 2}, {"temperature": 0}])
async def test_what_newer_models_refuse_or_ignore_is_reported(gemini, setting):
    with pytest.warns(KernelWarning, match=next(iter(setting))):
        await gemini.kernel(model="gemini-3.8-flash").chat(asking(), setting)
    assert "generationConfig" not in gemini.last


async def test_googles_own_tools_beside_functions(gemini):
    await gemini.kernel(f).chat(asking(), AUTO | {"extra": {"tools": [{"googleSearch": {}}]}})
    assert gemini.last["toolConfig"] == {"includeServerSideToolInvocations": True}


def paused(part, token):
    ending = {"finishReason": "CONTINUATION", "continuationToken": token}
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5}
    return sse({"candidates": [candidate(part, **ending)], "usageMetadata": usage})


async def test_a_paused_reply_is_continued(gemini, chat):
    gemini.script(paused({"text": "Well, "}, "t1"), paused({"functionCall": {"name": "p-f"}}, "t2"))
    end = {"candidates": [candidate({"text": "so."}, finishReason="STOP")]}
    gemini.script(sse(end))
    result = await chat(gemini.kernel(f), asking(), {"function_call_behavior": "manual"})
    first, second, third = gemini.provider.requests
    assert (second, third["continuationToken"]) == (first | {"continuationToken": "t1"}, "t2")
    assert (result.text, result.calls[0].error, result.usage.total_tokens) == (
        "Well, so.",
        None,
        30,
    )


async def test_a_continuation_that_goes_nowhere_is_a_cut_reply(gemini):
    gemini.provider.default = paused({"text": "a"}, "same")
    result = await gemini.kernel().chat(asking())
    assert (result.text, result.finish_reason, result.metadata) == ("aa", "length", {})
