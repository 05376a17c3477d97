"""Functions and plugins: signatures, the binder, and the one way in which a function is run."""

from kernlet.functions.approval import Approver, Decision
from kernlet.functions.collection import KernelPluginCollection
from kernlet.functions.function import FunctionMetadata, FunctionOptions, KernelFunction
from kernlet.functions.introspection import FunctionContext
from kernlet.functions.methods import kernel_function
from kernlet.functions.plugins import KernelPlugin
from kernlet.functions.signature import Parameter

__all__ = [
    "Approver",
    "Decision",
    "FunctionContext",
    "FunctionMetadata",
    "FunctionOptions",
    "KernelFunction",
    "KernelPlugin",
    "KernelPluginCollection",
    "Parameter",
    "kernel_function",
]
