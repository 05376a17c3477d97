"""Lets a service that only continues text stand in for a chat service."""

from typing import Any

from msgspec.structs import replace

from kernlet.contents import Emit, Image
from kernlet.errors import ConfigurationError
from kernlet.services import ChatRequest, ChatService, Reply, TextService

_ORIGINAL = "_kernlet_text_service"


def as_chat(service: Any) -> ChatService:
    if hasattr(service, "complete"):
        return service  # type: ignore[no-any-return]
    from kernlet.connectors import EmulatedFunctionCalling

    chat = EmulatedFunctionCalling(_Transcribed(service))
    vars(chat)[_ORIGINAL] = service
    return chat


def original_of(service: ChatService) -> ChatService | TextService:
    """The service that `as_chat` was given."""
    return getattr(service, _ORIGINAL, service)


class _Transcribed:
    """A lone message is sent as it is, and several as a transcript for the model to go on with."""

    def __init__(self, service: TextService) -> None:
        self._service, self.model_id = service, service.model_id

    async def complete(self, request: ChatRequest, emit: Emit | None = None) -> Reply:
        messages, settings = request.messages, request.settings
        if any(isinstance(part, Image) for message in messages for part in message.parts):
            raise ConfigurationError(f"{self.model_id} is a text service, and cannot take images.")
        if len(messages) == 1:
            return await self._service.generate(messages[0].text, settings, emit)
        # Only a role's label stands at the start of a line, so no text can pass for one.
        turns = [f"{m.role}: " + "\n  ".join(m.text.splitlines()) for m in messages]
        settings = replace(settings, stop=(*(settings.stop or ()), "\nuser:"))
        return await self._service.generate("\n".join([*turns, "assistant:"]), settings, emit)
