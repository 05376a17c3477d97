"""Filters: `async def f(context, next)` around the steps of a run."""

from kernlet.filters.contexts import Invocation, ModelCall, ModelRequest, Next, Rendering
from kernlet.filters.redaction import redact

__all__ = ["Invocation", "ModelCall", "ModelRequest", "Next", "Rendering", "redact"]
