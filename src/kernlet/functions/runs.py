"""A run: one invocation or chat with all that is nested in it, and what it has used."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import msgspec

from kernlet.contents import ChatHistory, Usage
from kernlet.contents.results import NO_USAGE
from kernlet.errors import BudgetExceeded, KernelError
from kernlet.settings import Budget

T = TypeVar("T")

DEFAULT_ROUNDS = 32
MAX_DEPTH = 32

_current: ContextVar[Run | None] = ContextVar("kernlet_run", default=None)


class Run(msgspec.Struct, eq=False):
    """Use it with `with`. A run that begins inside another counts toward that one too.

    A run with a `history` is a conversation. Any other is a function or a pipeline.

    `guard_writes` says that its steps run on a model's request, under `approval="writes"`. It is
    the run's and not the kernel's, since a delegated assistant has a kernel of its own.
    """

    context: Any = None
    budget: Budget | None = None
    history: ChatHistory | None = None
    parent: Run | None = None
    depth: int = 0
    usage: Usage = NO_USAGE
    rounds: int = 0
    calls: int = 0
    guard_writes: bool = False
    _broken_off: ChatHistory | None = None
    _token: Any = None  # set while the run is going on

    __repr__ = object.__repr__  # the caller's context may be secret

    def __enter__(self) -> Run:
        self.depth = 1 if self.history is None else 0
        if parent := current_run():
            self.parent = parent
            self.depth += parent.depth
            self.guard_writes = parent.guard_writes
            if self.context is None:
                self.context = parent.context
            if self.depth > MAX_DEPTH:
                raise BudgetExceeded(
                    f"Functions are calling one another more than {MAX_DEPTH} deep."
                )
        self._token = _current.set(self)
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: object) -> None:
        token, self._token = self._token, None
        if kind is not GeneratorExit:  # the collector closes a coroutine in another context
            _current.reset(token)
        if error is None:
            return
        if self.parent is not None:
            self.parent._broken_off = self._conversation()
        if isinstance(error, KernelError):
            error.usage = self.usage
            if self.history is not None:
                error.history = self.history

    def in_time(self, work: Awaitable[T]) -> Awaitable[T]:
        """The run's work, within the seconds of its budget."""
        seconds = self.budget.seconds if self.budget else None
        return work if seconds is None else self._within(seconds, work)

    async def _within(self, seconds: float, work: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(seconds) as deadline:
                return await work
        except TimeoutError:
            if not deadline.expired():
                raise
            late = BudgetExceeded(f"The run took more than its {seconds:g} s.")
            late.history = self._conversation()
            raise late from None

    def _conversation(self) -> ChatHistory | None:
        """Its own history, or that of the conversation which was cancelled inside it."""
        return self._broken_off if self.history is None else self.history

    def _lineage(self) -> Iterator[Run]:
        run: Run | None = self
        while run is not None:
            yield run
            run = run.parent

    def _limits(self, name: str) -> list[tuple[Run, int]]:
        """Each run that this one counts toward and whose budget limits `name`, with the limit."""
        limits = [] if self.parent is None else self.parent._limits(name)
        limit = getattr(self.budget, name, None)
        return limits if limit is None else [(self, limit), *limits]

    @property
    def tokens(self) -> int:
        return self.usage.total_tokens

    def spend(self, usage: Usage) -> None:
        for run in self._lineage():
            run.usage += usage

    def counts_tokens(self) -> bool:
        return bool(self._limits("tokens"))

    def check_tokens(self) -> None:
        for run, limit in self._limits("tokens"):
            if run.tokens >= limit:
                raise BudgetExceeded(f"The run has used {run.tokens} of its {limit} tokens.")

    def has_rounds_left(self) -> bool:
        """Unless a budget says otherwise, the outermost conversation has the default limit."""
        if limits := self._limits("rounds"):
            return all(run.rounds < limit for run, limit in limits)
        outermost = self
        for run in self._lineage():
            if run.history is not None:
                outermost = run
        return outermost.rounds < DEFAULT_ROUNDS

    def count(self, *, rounds: int, calls: int) -> None:
        """Count calls that are about to run, or refuse them all."""
        for run, limit in self._limits("calls"):
            if run.calls + calls > limit:
                raise BudgetExceeded(f"The run would make more than its {limit} calls.")
        self.add(rounds=rounds, calls=calls)

    def add(self, *, rounds: int, calls: int) -> None:
        for run in self._lineage():
            run.rounds += rounds
            run.calls += calls

    def remaining(self) -> Budget:
        """The rounds, calls and tokens that are left, for work that goes on in another process."""
        left = {
            name: max(0, min(limit - getattr(run, name) for run, limit in limits))
            for name in ("rounds", "calls", "tokens")
            if (limits := self._limits(name))
        }
        return Budget(**left)


def count_call() -> None:
    """Count a call toward the current run's budget, for code that makes calls as a model would."""
    if run := current_run():
        run.count(rounds=0, calls=1)


def guard_steps(guarded: bool) -> None:
    """Say whether the current function's steps need approval unless they are read-only."""
    if run := current_run():
        run.guard_writes = guarded


def usage_so_far() -> Usage:
    """What the current function has used, with all that is nested in it."""
    run = current_run()
    return run.usage if run else NO_USAGE


def current_run() -> Run | None:
    """The innermost run that the calling code is in."""
    run = _current.get()
    while run is not None and run._token is None:  # a task has outlived the run that made it
        run = run.parent
    return run
