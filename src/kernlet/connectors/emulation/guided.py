"""What the likelihood method needs of an engine, beyond chat."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import msgspec

from kernlet.contents import Usage
from kernlet.services import ChatService, Reply


class Likelihood(msgspec.Struct, frozen=True):
    """The natural log of each token's probability, and what finding them cost."""

    logprobs: list[float]
    usage: Usage


class Guide(Protocol):
    """A model that can be scored and steered token by token."""

    @property
    def tiny(self) -> bool:
        """Whether the model is too small to follow a function manual."""

    async def score(self, prompts: Sequence[str], text: str) -> list[Likelihood]:
        """How likely `text` is to follow each prompt. Both are a few hundred tokens at most."""

    async def write(self, prompt: str, grammar: str, max_tokens: int) -> Reply:
        """The likeliest continuation under a grammar in llguidance's Lark syntax.

        An engine may ignore a grammar that it cannot compile, so check what comes back.
        """


@runtime_checkable
class GuidedService(ChatService, Protocol):
    async def guide(self) -> Guide:
        """The service's model, loaded."""
