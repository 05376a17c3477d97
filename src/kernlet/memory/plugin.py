"""A collection as functions for templates and models."""

from collections.abc import Callable
from typing import Any

from kernlet import FunctionContext, FunctionError, KernelPlugin, kernel_function
from kernlet.memory.collection import Memory
from kernlet.memory.records import Where


def memory_plugin(
    memory: Memory,
    name: str = "memory",
    *,
    limit: int = 5,
    min_score: float | None = None,
    hybrid: bool = True,
    scope: Where | Callable[[Any], Where] | None = None,
    writable: bool = True,
) -> KernelPlugin:
    """`recall` and `save`. A model chooses only the words, never the collection or a record's id.

    Args:
        scope: Metadata that `save` writes and `recall` requires, or a function that gives it for
            the caller's `context`. That keeps users apart in one collection.
        writable: Whether there is a `save`.
    """

    def scope_for(call: FunctionContext) -> Where | None:
        return scope(call.context) if callable(scope) else scope

    @kernel_function(idempotent=True)
    async def recall(query: str, call: FunctionContext) -> list[dict[str, Any]]:
        """Search the saved notes and documents.

        Args:
            query: A question, or words to look for.
        """
        if not query.strip():
            return []
        matches = await memory.search(
            query, limit=limit, min_score=min_score, where=scope_for(call), hybrid=hybrid
        )
        return [
            {"text": match.text} | {k: v for k, v in match.metadata.items() if k == "source"}
            for match in matches
        ]

    @kernel_function(idempotent=True)  # the id follows from the text
    async def save(text: str, call: FunctionContext) -> str:
        """Save a fact, to recall it in later conversations.

        Args:
            text: The fact, as a sentence that stands on its own.
        """
        if not text.strip():
            raise FunctionError("The text is blank, so nothing was saved.")
        await memory.save(text, metadata=scope_for(call))
        return "Saved."

    return KernelPlugin(name, [recall, save] if writable else [recall], "Long-term memory.")
