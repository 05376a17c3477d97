"""Function calling for chat models that have none of their own."""

from kernlet.connectors.emulation.service import EmulatedFunctionCalling, Method

__all__ = ["EmulatedFunctionCalling", "Method"]
