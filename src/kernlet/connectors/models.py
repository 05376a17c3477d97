"""Model strings, such as `openai:gpt-4o`."""

from kernlet import connectors
from kernlet.errors import ConfigurationError, suggest
from kernlet.services import Service

_CLASSES = {"openai": "OpenAIChat", "local": "LocalChat"}


def service_from_string(text: str) -> Service:
    """The service that `provider:model` names."""
    prefix, colon, model = text.strip().partition(":")
    if not colon or prefix not in _CLASSES:
        raise ConfigurationError(
            f"'{text}' is not a model string, which is provider:model, as in openai:gpt-4o."
            + suggest(prefix, _CLASSES)
        )
    if not model and prefix != "local":
        raise ConfigurationError(f"'{text}' names no model after the colon.")
    service: Service = getattr(connectors, _CLASSES[prefix])(*[model] if model else [])
    return service
