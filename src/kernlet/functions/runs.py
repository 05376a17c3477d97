"""A run: one invocation or chat with all that is nested in it, and what it has used."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextvars import ContextVar
from types import TracebackType
from typing import Any

from kernlet.contents import ChatHistory, Usage
from kernlet.contents.results import NO_USAGE
from kernlet.errors import BudgetExceeded, KernelError
from kernlet.settings import Budget

DEFAULT_ROUNDS = 32
MAX_DEPTH = 32

_UNLIMITED = Budget()
_current: ContextVar[Run | None] = ContextVar("kernlet_run", default=None)


class Run:
    """Use it with `async with`. A run that begins inside another counts toward that one too."""

    __slots__ = (
        "_broken_off",
        "_deadline",
        "_ended",
        "_token",
        "budget",
        "calls",
        "context",
        "depth",
        "history",
        "parent",
        "rounds",
        "usage",
    )

    def __init__(
        self,
        context: Any,
        budget: Budget | None,
        history: ChatHistory | None = None,
    ) -> None:
        """A run with a `history` is a conversation. Any other is a function or a pipeline."""
        parent = current_run()
        self.parent: Run | None = parent
        self.context: Any = parent.context if context is None and parent else context
        self.depth: int = (parent.depth if parent else 0) + (history is None)
        self.budget, self.history = budget or _UNLIMITED, history
        self.usage, self.rounds, self.calls = NO_USAGE, 0, 0
        self._deadline: asyncio.Timeout | None = None
        self._broken_off: ChatHistory | None = None
        self._ended = False

    async def __aenter__(self) -> Run:
        if self.depth > MAX_DEPTH:
            raise BudgetExceeded(f"Functions are calling one another more than {MAX_DEPTH} deep.")
        if self.budget.seconds is not None:
            self._deadline = await asyncio.timeout(self.budget.seconds).__aenter__()
        self._token = _current.set(self)
        return self

    async def __aexit__(
        self, kind: Any, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._ended = True
        if kind is not GeneratorExit:  # the collector closes a coroutine in another context
            _current.reset(self._token)
        if error is not None and self.parent is not None:
            self.parent._broken_off = self._conversation()
        if self._deadline is not None:
            try:
                await self._deadline.__aexit__(kind, error, traceback)
            except TimeoutError:
                late = BudgetExceeded(f"The run took more than its {self.budget.seconds:g} s.")
                late.history, late.usage = self._conversation(), self.usage
                raise late from None
        if isinstance(error, KernelError):
            error.usage = self.usage
            if self.history is not None:
                error.history = self.history

    def _conversation(self) -> ChatHistory | None:
        """Its own history, or that of the conversation which was cancelled inside it."""
        return self._broken_off if self.history is None else self.history

    def _lineage(self) -> Iterator[Run]:
        run: Run | None = self
        while run is not None:
            yield run
            run = run.parent

    def spend(self, usage: Usage) -> None:
        for run in self._lineage():
            run.usage += usage

    def counts_tokens(self) -> bool:
        return any(run.budget.tokens is not None for run in self._lineage())

    def check_tokens(self) -> None:
        for run in self._lineage():
            if run.budget.tokens is not None and run.usage.total_tokens >= run.budget.tokens:
                raise BudgetExceeded(
                    f"The run has used {run.usage.total_tokens} of its {run.budget.tokens} tokens."
                )

    def has_rounds_left(self) -> bool:
        """Unless a budget says otherwise, the outermost conversation has the default limit."""
        limited, outermost = False, self
        for run in self._lineage():
            if run.budget.rounds is not None:
                if run.rounds >= run.budget.rounds:
                    return False
                limited = True
            if run.history is not None:
                outermost = run
        return limited or outermost.rounds < DEFAULT_ROUNDS

    def count(self, *, rounds: int, calls: int) -> None:
        """Count calls that are about to run, or refuse them all."""
        for run in self._lineage():
            if run.budget.calls is not None and run.calls + calls > run.budget.calls:
                raise BudgetExceeded(f"The run would make more than its {run.budget.calls} calls.")
        self.add(rounds=rounds, calls=calls)

    def add(self, *, rounds: int, calls: int) -> None:
        for run in self._lineage():
            run.rounds += rounds
            run.calls += calls

    def remaining(self) -> Budget:
        """The rounds, calls and tokens that are left, for work that goes on in another process."""
        left: dict[str, int] = {}
        for run in self._lineage():
            used = {"rounds": run.rounds, "calls": run.calls, "tokens": run.usage.total_tokens}
            for name, amount in used.items():
                if (limit := getattr(run.budget, name)) is not None:
                    left[name] = max(0, min(limit - amount, left.get(name, limit)))
        return Budget(**left)


def count_call() -> None:
    """Count a call toward the current run's budget, for code that makes calls as a model would."""
    if run := current_run():
        run.count(rounds=0, calls=1)


def usage_so_far() -> Usage:
    """What the current function has used, with all that is nested in it."""
    run = current_run()
    return run.usage if run else NO_USAGE


def current_run() -> Run | None:
    """The innermost run that the calling code is in."""
    run = _current.get()
    while run is not None and run._ended:  # a task has outlived the run that made it
        run = run.parent
    return run
