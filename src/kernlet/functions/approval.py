"""Who decides whether a function may run."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from kernlet.contents import FunctionCall, KernelArguments
from kernlet.errors import ApprovalRefused, ConfigurationError, suggest
from kernlet.functions.signature import Signature


class Paused(BaseException):
    """A call waits for approval. That is no failure, so a filter's `except` must not see it."""

    def __init__(self, call: FunctionCall) -> None:
        self.call = call


@dataclass(frozen=True, slots=True)
class Decision:
    """An answer to a call that waits for approval. `True` and `False` serve as well."""

    approved: bool
    reason: str = ""
    arguments: Mapping[str, Any] | None = None

    @classmethod
    def approve(cls, arguments: Mapping[str, Any] | None = None) -> Decision:
        """Let it run. Any `arguments` replace the call's own, key by key."""
        return cls(True, arguments=arguments)

    @classmethod
    def refuse(cls, reason: str = "") -> Decision:
        """Do not run it. The model is told the reason."""
        return cls(False, reason)

    @classmethod
    def of(cls, answer: Decision | bool) -> Decision:
        if isinstance(answer, bool):
            return cls(answer)
        if not isinstance(answer, Decision):  # "no" is true, so nothing else may count
            raise ConfigurationError(f"A decision is True, False or a Decision, not {answer!r}.")
        return answer

    def edit(
        self, arguments: Mapping[str, Any], signature: Signature, owner: str
    ) -> KernelArguments:
        signature.check_names(self.arguments or {}, owner)
        edited = KernelArguments(arguments)
        edited.assign(self.arguments or {})
        return edited

    def refusal(self, name: str) -> ApprovalRefused:
        return ApprovalRefused(
            f"The call to {name} was refused, and did not run. {self.reason}".strip()
        )


Decisions = Mapping[str, Decision | bool]


def checked_decisions(decisions: Decisions | None) -> Decisions:
    if decisions is not None and not isinstance(decisions, Mapping):
        raise ConfigurationError(
            "Decisions go by call id, as in {call.id: True for call in result.calls}."
        )
    return decisions or {}


Approver = Callable[[FunctionCall, Any], Decision | bool | Awaitable[Decision | bool]]
"""Given the call and the caller's `context`. A synchronous one runs in a thread."""

Rule = bool | Callable[..., bool | Awaitable[bool]]


class Gate:
    """A function's rule. A predicate is given those of the function's arguments that it names."""

    def __init__(self, rule: Rule, signature: Signature, owner: str) -> None:
        self._rule, self._signature = rule, signature
        self._names: list[str] | None = None
        if callable(rule):
            wanted = inspect.signature(rule).parameters.values()
            if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted):
                self._names = [
                    p.name for p in wanted if p.default is p.empty or p.name in signature.by_name
                ]
        for name in self._names or ():
            if name not in signature.by_name:
                raise ConfigurationError(
                    f"The approval rule of {owner} takes '{name}', which the function does not."
                    + suggest(name, signature.by_name)
                )

    async def applies(self, values: Mapping[str, Any]) -> bool:
        if not callable(self._rule):
            return bool(self._rule)
        known = {p.name: p.default for p in self._signature.parameters} | dict(values)
        answer = self._rule(**known if self._names is None else {n: known[n] for n in self._names})
        return bool(await answer if inspect.isawaitable(answer) else answer)
