"""A run as the commands show it, with its pauses for approval."""

import dataclasses
from typing import Any

from kernlet import CallResult, ChatHistory, FunctionResult, Kernel
from kernlet.cli.approvals import ask_approval
from kernlet.cli.terminal import show

_AUTO = {"function_call_behavior": "auto"}


def converse(kernel: Kernel, history: ChatHistory, *, answer: bool = True) -> FunctionResult[Any]:
    """One turn of a chat, with all of the kernel's functions on offer."""
    result = show(kernel.chat_stream(history, _AUTO), answer=answer)
    while result.finish_reason == "approval":
        try:
            decisions = {call.id: ask_approval(call) for call in result.calls}
        except KeyboardInterrupt:
            for call in result.calls:
                history.add(CallResult(call, "The user stopped this call.").to_message())
            raise
        resumed = show(kernel.chat_stream(history, _AUTO, decisions=decisions), answer=answer)
        result = dataclasses.replace(
            resumed,
            usage=result.usage + resumed.usage,
            call_results=result.call_results + resumed.call_results,
        )
    return result
