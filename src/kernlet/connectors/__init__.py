"""Services for model providers. Each is imported when it is first used."""

from typing import TYPE_CHECKING

from kernlet.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from kernlet.connectors.anthropic import AnthropicChat
    from kernlet.connectors.azure_chat import AzureOpenAIChat
    from kernlet.connectors.embeddings import (
        AzureOpenAIEmbedding,
        GeminiEmbedding,
        OllamaEmbedding,
        OpenAIEmbedding,
    )
    from kernlet.connectors.emulation import EmulatedFunctionCalling
    from kernlet.connectors.gemini import GeminiChat
    from kernlet.connectors.images import AzureOpenAIImage, OpenAIImage
    from kernlet.connectors.local.services import LocalChat, LocalText
    from kernlet.connectors.models import service_from_string
    from kernlet.connectors.onnx import LocalEmbedding
    from kernlet.connectors.openai_chat import OpenAIChat
    from kernlet.connectors.openai_responses import OpenAIResponses
    from kernlet.connectors.openai_text import OpenAIText
    from kernlet.connectors.wrappers import FallbackService, LimitedService

__all__ = [
    "AnthropicChat",
    "AzureOpenAIChat",
    "AzureOpenAIEmbedding",
    "AzureOpenAIImage",
    "EmulatedFunctionCalling",
    "FallbackService",
    "GeminiChat",
    "GeminiEmbedding",
    "LimitedService",
    "LocalChat",
    "LocalEmbedding",
    "LocalText",
    "OllamaEmbedding",
    "OpenAIChat",
    "OpenAIEmbedding",
    "OpenAIImage",
    "OpenAIResponses",
    "OpenAIText",
    "service_from_string",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(
        __name__,
        anthropic=["AnthropicChat"],
        azure_chat=["AzureOpenAIChat"],
        embeddings=[
            "AzureOpenAIEmbedding",
            "GeminiEmbedding",
            "OllamaEmbedding",
            "OpenAIEmbedding",
        ],
        emulation=["EmulatedFunctionCalling"],
        gemini=["GeminiChat"],
        images=["AzureOpenAIImage", "OpenAIImage"],
        models=["service_from_string"],
        onnx=["LocalEmbedding"],
        openai_chat=["OpenAIChat"],
        openai_responses=["OpenAIResponses"],
        openai_text=["OpenAIText"],
        wrappers=["FallbackService", "LimitedService"],
        **{"local.services": ["LocalChat", "LocalText"]},
    )
