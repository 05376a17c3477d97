"""Embedding services over HTTP."""

import base64
import functools
import struct
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Unpack

import msgspec

from kernlet.connectors.azure import AzureConnection, AzureService
from kernlet.connectors.base import Connection, HttpService
from kernlet.connectors.decoders import WholeDecoder
from kernlet.connectors.google import GoogleService
from kernlet.connectors.options import whole_number
from kernlet.connectors.presets import OLLAMA, OPENAI
from kernlet.connectors.texts import batches, checked_texts
from kernlet.contents import Usage
from kernlet.contents.schemas import Json
from kernlet.services import Embeddings

# OpenAI takes 300,000 tokens in a request, and no token is shorter than a byte.
MAX_BATCH_BYTES = 300_000


class _HttpEmbedding(HttpService, ABC):
    """Sends texts in as many requests as the provider's limits call for."""

    _batch_size: int

    def __init__(
        self,
        model: str,
        *,
        dimensions: int | None = None,
        batch_size: int | None = None,
        **connection: Unpack[Connection],
    ) -> None:
        """
        Args:
            dimensions: Asks for shorter vectors, of a model that can give them.
            batch_size: The most texts in one request. The provider's limit unless set.
        """
        super().__init__(model, **connection)
        self._dimensions = None if dimensions is None else whole_number("dimensions", dimensions)
        if batch_size is not None:
            self._batch_size = whole_number("batch_size", batch_size)

    async def embed(self, texts: str | Sequence[str]) -> Embeddings:
        vectors: list[Sequence[float]] = []
        tokens = 0
        for batch in batches(checked_texts(texts), self._batch_size, MAX_BATCH_BYTES):
            read = functools.partial(self._checked, len(batch))
            path, body = self._encode(batch)
            part = await self._endpoint.post(path, body, functools.partial(WholeDecoder, read))
            vectors += part.vectors
            tokens += part.usage.input_tokens
        return Embeddings(vectors, Usage(tokens))

    def _checked(self, count: int, payload: Json) -> Embeddings:
        rows, tokens = self._decode(payload)
        vectors: list[Sequence[float]] = [*msgspec.convert(rows, list[list[float]])]
        if len(vectors) != count:
            raise ValueError(f"it has {len(vectors)} vectors for {count} texts")
        size = self._dimensions or len(vectors[0])
        if not size or any(len(vector) != size for vector in vectors):
            raise ValueError(f"its vectors do not all have {size or 'some'} dimensions")
        return Embeddings(vectors, Usage(tokens or 0))

    def _sized(self, body: Json, key: str) -> Json:
        return body | {key: self._dimensions} if self._dimensions else body

    @abstractmethod
    def _encode(self, texts: list[str]) -> tuple[str, Json]:
        """A request's path and body."""

    @abstractmethod
    def _decode(self, payload: Json) -> tuple[list[Any], int | None]:
        """A reply's vectors, in the order of the texts, and its count of tokens."""


class OpenAIEmbedding(_HttpEmbedding):
    """An embedding model at OpenAI, or at any compatible server that `base_url` names."""

    vendor = OPENAI.vendor
    _batch_size = 2048

    def _encode(self, texts: list[str]) -> tuple[str, Json]:
        body = {"model": self.model_id, "input": texts, "encoding_format": "base64"}
        return "/embeddings", self._sized(body, "dimensions")

    def _decode(self, payload: Json) -> tuple[list[Any], int | None]:
        rows = sorted(payload["data"], key=lambda row: row.get("index") or 0)
        tokens = (payload.get("usage") or {}).get("prompt_tokens")
        return [_floats(row["embedding"]) for row in rows], tokens


def _floats(vector: Any) -> Any:
    if not isinstance(vector, str):  # not every server heeds `encoding_format`
        return vector
    data = base64.b64decode(vector, validate=True)
    if len(data) % 4:
        raise ValueError("a vector is cut off")
    return struct.unpack(f"<{len(data) // 4}f", data)


class AzureOpenAIEmbedding(OpenAIEmbedding, AzureService):
    """An embedding deployment at Azure OpenAI. `AzureConnection` has the other options."""

    vendor = AzureService.vendor

    def __init__(
        self,
        model: str,
        *,
        dimensions: int | None = None,
        batch_size: int | None = None,
        **connection: Unpack[AzureConnection],
    ) -> None:
        options: Json = dict(connection)
        super().__init__(model, dimensions=dimensions, batch_size=batch_size, **options)


class GeminiEmbedding(_HttpEmbedding, GoogleService):
    """An embedding model of the Gemini API."""

    _batch_size = 100

    def _encode(self, texts: list[str]) -> tuple[str, Json]:
        shared = self._sized({"model": self._resource}, "outputDimensionality")
        requests = [shared | {"content": {"parts": [{"text": text}]}} for text in texts]
        return f"/{self._resource}:batchEmbedContents", {"requests": requests}

    def _decode(self, payload: Json) -> tuple[list[Any], int | None]:
        tokens = (payload.get("usageMetadata") or {}).get("promptTokenCount")
        return [row["values"] for row in payload["embeddings"]], tokens


class OllamaEmbedding(_HttpEmbedding):
    """An embedding model in Ollama. Its own API is used, which can be told not to truncate."""

    vendor = OLLAMA.vendor
    _batch_size = 64  # there is no limit, but the server is silent until a whole batch is done

    def _route(self, base_url: str) -> str:
        address, mark, query = base_url.partition("?")
        return address.removesuffix("/v1") + mark + query

    def _encode(self, texts: list[str]) -> tuple[str, Json]:
        body = {"model": self.model_id, "input": texts, "truncate": False}
        return "/api/embed", self._sized(body, "dimensions")

    def _decode(self, payload: Json) -> tuple[list[Any], int | None]:
        return payload["embeddings"], payload.get("prompt_eval_count")
