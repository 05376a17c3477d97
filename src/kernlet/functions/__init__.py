"""Functions and plugins: signatures, the binder, and the one way in which a function is run."""

from kernlet.functions.approval import Approver, Decision
from kernlet.functions.collection import KernelPluginCollection
from kernlet.functions.function import FunctionMetadata, FunctionOptions, KernelFunction
from kernlet.functions.introspection import FunctionContext
from kernlet.functions.methods import kernel_function
from kernlet.functions.plugins import KernelPlugin
from kernlet.functions.runs import count_call, usage_so_far
from kernlet.functions.signature import Parameter, Signature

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
    "Signature",
    "count_call",
    "kernel_function",
    "usage_so_far",
]
