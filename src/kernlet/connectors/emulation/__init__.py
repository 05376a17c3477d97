"""Function calling for chat models that have none of their own."""

from kernlet.connectors.emulation.service import EmulatedFunctionCalling

__all__ = ["EmulatedFunctionCalling"]
