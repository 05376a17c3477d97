"""Models that run on this machine, with llama.cpp."""

from typing import TYPE_CHECKING

from kernlet.runtime.lazy import lazy_exports

if TYPE_CHECKING:
    from kernlet.connectors.local.services import LocalChat, LocalText

__all__ = ["LocalChat", "LocalText"]

if not TYPE_CHECKING:  # the worker process imports this package, and needs no HTTP client
    __getattr__ = lazy_exports(__name__, services=__all__)
