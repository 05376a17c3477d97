"""The pieces of a streamed run."""

from collections.abc import Awaitable, Callable

import msgspec

from kernlet.contents.messages import CallResult, FunctionCall


class CallDelta(msgspec.Struct, frozen=True, gc=False):
    """A piece of a call's arguments, for showing progress while the model writes them."""

    id: str
    name: str
    arguments: str


class Chunk(msgspec.Struct, repr_omit_defaults=True):
    """One step of a stream. At most one of the fields before `round` is set.

    `call` is a whole call, sent once its reply has ended, and `result` is how a call ended.
    `round` counts a run's model requests from 0.
    """

    text: str = ""
    reasoning: str = ""
    call_delta: CallDelta | None = None
    call: FunctionCall | None = None
    result: CallResult | None = None
    round: int = 0

    def __str__(self) -> str:
        return self.text


Emit = Callable[[list[Chunk]], Awaitable[None]]
"""Takes a batch of chunks, and returns when the reader has had them all."""


class FunctionCallBuilder:
    """Gathers a stream's calls. A call that the stream broke off in is never among them."""

    def __init__(self) -> None:
        self._calls: list[FunctionCall] = []

    def append(self, chunk: Chunk) -> None:
        if chunk.call is not None:
            self._calls.append(chunk.call)

    def build(self) -> list[FunctionCall]:
        return self._calls.copy()
