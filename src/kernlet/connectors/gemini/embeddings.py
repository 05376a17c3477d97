"""Embeddings from the Gemini API."""

from typing import Any

from kernlet.connectors.embeddings import HttpEmbedding
from kernlet.connectors.gemini.service import GoogleService
from kernlet.schema.structure import Json


class GeminiEmbedding(HttpEmbedding, GoogleService):
    """An embedding model of the Gemini API."""

    _batch_size = 100

    def _encode(self, texts: list[str]) -> tuple[str, Json]:
        shared = self._sized({"model": self._resource}, "outputDimensionality")
        requests = [shared | {"content": {"parts": [{"text": text}]}} for text in texts]
        return f"/{self._resource}:batchEmbedContents", {"requests": requests}

    def _decode(self, payload: Json) -> tuple[list[Any], int | None]:
        tokens = (payload.get("usageMetadata") or {}).get("promptTokenCount")
        return [row["values"] for row in payload["embeddings"]], tokens
