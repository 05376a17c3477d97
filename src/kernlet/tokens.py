"""The one estimate of how many tokens a text or a request takes."""

from collections.abc import Callable, Iterable

from kernlet.contents import FunctionCall, Image, Message, to_text
from kernlet.services import Tool

__all__ = ["TokenEstimator", "estimate_request", "estimate_tokens"]

TokenEstimator = Callable[[str], int]

_PER_MESSAGE = 4
_PER_IMAGE = 1000


def estimate_tokens(text: str) -> int:
    """A token for every four bytes of UTF-8. Counting characters is far too low for Chinese."""
    return (len(text.encode(errors="replace")) + 3) // 4


def estimate_request(
    messages: Iterable[Message],
    tools: Iterable[Tool] = (),
    estimator: TokenEstimator = estimate_tokens,
) -> int:
    """The tokens of some messages and of the functions offered with them."""
    total = sum(estimator(to_text(tool)) for tool in tools)
    for message in messages:
        total += _PER_MESSAGE + estimator(message.text)
        for part in message.parts:
            if isinstance(part, FunctionCall):
                total += estimator(part.name + to_text(part.arguments))
            elif isinstance(part, Image):
                total += _PER_IMAGE
    return total
