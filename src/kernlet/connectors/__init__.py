"""Services for model providers. Each is imported when it is first used."""

from typing import TYPE_CHECKING

from kernlet.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from kernlet.connectors.emulation import EmulatedFunctionCalling
    from kernlet.connectors.local import LocalChat
    from kernlet.connectors.models import service_from_string
    from kernlet.connectors.openai_chat import OpenAIChat

__all__ = ["EmulatedFunctionCalling", "LocalChat", "OpenAIChat", "service_from_string"]

if not TYPE_CHECKING:
    __getattr__ = lazy_exports(
        __name__,
        emulation=["EmulatedFunctionCalling"],
        local=["LocalChat"],
        models=["service_from_string"],
        openai_chat=["OpenAIChat"],
    )
