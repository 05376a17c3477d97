"""Chat Completions at Azure OpenAI."""

from typing import Unpack

from msgspec.structs import replace

from kernlet.connectors.openai.azure import AzureConnection, AzureService
from kernlet.connectors.openai.chat import ChatCodec, ChatCompletions
from kernlet.connectors.openai.presets import OPENAI

_BEFORE_SEPTEMBER_2024 = replace(
    OPENAI.dialect,
    settings=OPENAI.dialect.settings | {"max_tokens": "max_tokens"},
    schema_models=None,
    developer_role=False,
    usage_on_request=False,
)


class AzureOpenAIChat(AzureService, ChatCompletions):
    """A chat deployment at Azure OpenAI. `AzureConnection` has the options."""

    def __init__(self, model: str, **connection: Unpack[AzureConnection]) -> None:
        super().__init__(model, **connection)
        old = self._api_version is not None and self._api_version < "2024-09"
        dialect = _BEFORE_SEPTEMBER_2024 if old else OPENAI.dialect
        origin = f"chat:{self._endpoint.host}"
        self._codec = ChatCodec(model, origin, self._report, dialect, self._base_model)
