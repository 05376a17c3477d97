import base64

import pytest
from openai.types import CompletionCreateParams, ImageGenerateParams

from kernlet import (
    ArgumentError,
    ContentFilterError,
    Image,
    ImageService,
    Kernel,
    KernelError,
    PromptExecutionSettings,
    ServiceError,
    UnavailableError,
    Usage,
)
from kernlet.connectors import AzureOpenAIImage, OpenAIImage, OpenAIText
from tests.support.provider import USAGE, sse, whole
from tests.support.sdk_types import faults

PICTURE = b"\x89PNG and so on"


def written(text, finish=None, index=0):
    return {"choices": [{"index": index, "text": text, "finish_reason": finish}]}


async def test_text_is_continued_whole_or_streamed(provider):
    service, pieces = OpenAIText("m", base_url=provider.url, max_retries=0), []

    async def emit(chunks):
        pieces.extend(chunk.text for chunk in chunks)

    choices = written(" a time", "length")["choices"] + written(" b", "stop", 1)["choices"]
    events = [written(" a"), written(" b", "stop", 1), written(" time", "length")]
    provider.script(
        whole({"choices": choices, "usage": USAGE}),
        sse(*events, {"choices": [], "usage": USAGE}, "[DONE]"),
        sse(written(" a")),
    )
    settings = PromptExecutionSettings(choices=2, temperature=0, top_p=0)
    reply = await service.generate("Once upon", settings)
    assert await service.generate("Once upon", settings, emit) == reply
    assert (pieces, reply.finish_reason, reply.usage) == ([" a", " time"], "length", Usage(10, 5))
    assert [reply.message.text, reply.alternatives[0].text] == [" a time", " b"]
    assert (provider.received[0].path, provider.last["max_tokens"]) == ("/v1/completions", 256)
    assert [faults(body, CompletionCreateParams) for body in provider.requests] == [[], []]
    with pytest.raises(UnavailableError):
        await service.generate("Once upon", settings, emit)


async def test_a_text_model_is_told_the_response_format(provider):
    provider.script(whole(written("{}", "stop")))
    settings = PromptExecutionSettings(response_format={"required": ["plum"]})
    await OpenAIText("m", base_url=provider.url).generate("Fruit:", settings)
    assert "plum" in provider.last["prompt"] and provider.last["prompt"].endswith("Fruit:")


def draw(body):
    assert faults(body, ImageGenerateParams) == []
    return whole({"data": [{"b64_json": base64.b64encode(PICTURE).decode()}] * body["n"]})


async def test_an_image_is_made_and_saved(provider, tmp_path):
    service = OpenAIImage(
        "gpt-image-1", base_url=provider.script(draw).url, extra={"quality": "low"}
    )
    (image,) = (
        await Kernel(service).get_service(ImageService).create_image("A fox", size="1024x1024")
    )
    image.save(tmp_path / "fox.png")
    assert (tmp_path / "fox.png").read_bytes() == PICTURE
    asked = {"prompt": "A fox", "size": "1024x1024", "n": 1, "quality": "low"}
    assert provider.last == {"model": "gpt-image-1", **asked}
    with pytest.raises(ArgumentError, match="cannot be saved"):
        image.save(tmp_path / "no" / "fox.png")
    with pytest.raises(ArgumentError, match="only an address"):
        Image("https://example.com/fox.png").save(tmp_path / "fox.png")


@pytest.mark.parametrize(("base", "count", "sizes"), [("dall-e-3", 2, [1, 1]), (None, 12, [10, 2])])
async def test_many_images_take_several_requests(provider, base, count, sizes):
    provider.default = draw
    service = AzureOpenAIImage(
        "art", base_url=provider.origin, api_version="2024-10-21", base_model=base
    )
    assert len(await service.create_image("A fox", count=count)) == count
    assert [body["n"] for body in provider.requests] == sizes
    assert ("response_format" in provider.last) == bool(base)
    assert provider.received[0].path == "/openai/deployments/art/images/generations"


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (
            whole({"error": {"code": "moderation_blocked", "message": "No"}}, 400),
            ContentFilterError,
        ),
        (whole({"data": []}), ServiceError),
        (whole({"data": [{"b64_json": "AAAA"}]}), ServiceError),
    ],
)
async def test_a_reply_with_no_picture(provider, reply, kind):
    with pytest.raises(kind):
        await OpenAIImage("m", base_url=provider.script(reply).url).create_image("A fox")


@pytest.mark.parametrize(("prompt", "count"), [(" ", 1), ("A fox", 0)])
async def test_a_faulty_request_is_not_sent(provider, prompt, count):
    with pytest.raises(KernelError):
        await OpenAIImage("m", base_url=provider.url).create_image(prompt, count=count)
    assert provider.received == []
