import base64
import math
import struct

import pytest
from google.genai.types import Content
from openai.types import EmbeddingCreateParams

from kernlet import ArgumentError, ConfigurationError, EmbeddingService, Kernel, ServiceError
from kernlet.connectors import (
    AzureOpenAIEmbedding,
    GeminiEmbedding,
    LocalEmbedding,
    OllamaEmbedding,
    OpenAIEmbedding,
)
from tests.support.provider import whole
from tests.support.sdk_types import faults


def vector(text):
    return [float(len(text)), 0.5]


def openai(body):
    assert faults(body, EmbeddingCreateParams) == []
    rows = [
        {"index": index, "embedding": base64.b64encode(struct.pack("<2f", *vector(text))).decode()}
        for index, text in enumerate(body["input"])
    ]
    return whole({"data": rows[::-1], "usage": {"prompt_tokens": len(rows)}})


def gemini(body):
    texts = [Content(**request["content"]).parts[0].text for request in body["requests"]]
    rows = [{"values": vector(text)} for text in texts]
    return whole({"embeddings": rows, "usageMetadata": {"promptTokenCount": len(rows)}})


def ollama(body):
    assert body["truncate"] is False
    rows = [*map(vector, body["input"])]
    return whole({"embeddings": rows, "prompt_eval_count": len(rows)})


@pytest.mark.parametrize(
    ("kind", "server", "path", "limit"),
    [
        (OpenAIEmbedding, openai, "/embeddings", 2048),
        (AzureOpenAIEmbedding, openai, "/openai/v1/embeddings", 2048),
        (GeminiEmbedding, gemini, "/v1beta/models/m:batchEmbedContents", 100),
        (OllamaEmbedding, ollama, "/api/embed", 64),
    ],
)
async def test_one_text_or_many_in_batches(provider, monkeypatch, kind, server, path, limit):
    monkeypatch.delenv("OPENAI_API_VERSION", raising=False)
    provider.default = server
    service = Kernel(kind("m", base_url=provider.origin, dimensions=2)).get_service(
        EmbeddingService
    )
    assert ((await service.embed([])).vectors, provider.received) == ([], [])
    assert (await service.embed("abc")).vectors == [[3, 0.5]]
    assert provider.received[0].path == path
    assert "imension" in str(provider.last)
    texts = ["x" * (1 + n % 7) for n in range(limit + 1)]
    result = await service.embed(texts)
    assert (result.vectors, result.usage.input_tokens) == ([*map(vector, texts)], limit + 1)
    assert [len(body.get("input") or body["requests"]) for body in provider.requests] == [
        1,
        limit,
        1,
    ]


async def test_batches_keep_within_the_token_limit(provider):
    provider.default = openai
    await OpenAIEmbedding("m", base_url=provider.url).embed(["雨" * 8000] * 13)
    assert [len(body["input"]) for body in provider.requests] == [12, 1]


@pytest.mark.parametrize(
    "rows", [[[1.0]], [[1.0], [1.0, 2.0]], [[], []], [[None], [1.0]], ["AAA=", "AAA="], ["!", "!"]]
)
async def test_vectors_that_do_not_fit_the_texts(provider, rows):
    provider.script(whole({"data": [{"embedding": row} for row in rows]}))
    with pytest.raises(ServiceError, match="cannot be read"):
        await OpenAIEmbedding("m", base_url=provider.url).embed(["a", "b"])


@pytest.mark.parametrize("texts", ["", ["a", " "], [1], None, b"a", "\ud800"])
async def test_what_is_not_a_text_is_refused(provider, texts):
    for service in (OpenAIEmbedding("m", base_url=provider.url), LocalEmbedding()):
        with pytest.raises(ArgumentError, match="Text"):
            await service.embed(texts)


async def test_a_local_model_that_is_missing_or_damaged(tmp_path):
    with pytest.raises(ConfigurationError, match="neither a folder"):
        await LocalEmbedding(tmp_path / "absent").embed("a")
    with pytest.raises(ConfigurationError, match=r"has no config\.json"):
        await LocalEmbedding(tmp_path).embed("a")
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(ConfigurationError, match="cannot be run"):
        await LocalEmbedding(tmp_path).embed("a")


@pytest.fixture(scope="module")
def local():
    return Kernel("local-embedding:").get_service(EmbeddingService)


def similarity(a, b):
    return math.fsum(x * y for x, y in zip(a, b, strict=True))


@pytest.mark.model
async def test_local_vectors_follow_meaning_whatever_the_batch(local):
    texts = ["A cat sleeps.", "The kitten is having a nap on the sofa.", "Interest rates rose."]
    cat, kitten, rates = (await local.embed(texts)).vectors
    assert similarity(cat, kitten) > similarity(cat, rates) + 0.3
    (alone,) = (await local.embed(texts[0])).vectors
    assert (len(cat), similarity(cat, alone)) == (384, pytest.approx(1, abs=1e-5))


@pytest.mark.model
async def test_the_end_of_a_long_text_counts(local):
    start = "Interest rates rose again this year. " * 100
    result = await local.embed([start + "A cat sleeps. " * 150, start, "A cat sleeps."])
    both, rates, cat = result.vectors
    assert similarity(both, cat) > similarity(rates, cat) + 0.15
    assert result.usage.input_tokens > 2000
