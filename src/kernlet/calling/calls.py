"""Runs one call that a model asked for. Whatever goes wrong becomes something it can be told."""

import copy
import functools
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from kernlet.contents import CallResult, FunctionCall, KernelArguments, to_text
from kernlet.contents.media import split_media
from kernlet.errors import (
    ArgumentError,
    FunctionError,
    NotFoundError,
    RunStopped,
)
from kernlet.filters import Invocation, ModelCall
from kernlet.filters.chain import no_outcome
from kernlet.functions import Decision, KernelFunction

logger = logging.getLogger("kernlet")

_FAILED = "Error: the function failed."


@dataclass(slots=True)
class CallRunner:
    """Runs calls among `functions`.

    Attributes:
        variables: The caller's own, for a function that takes `KernelArguments`.
        may_pause: Whether a call that needs approval raises `Paused`, or goes to the approver.
        on_begin: Told just before a call's function begins.
        key: The idempotency key, if it is not the call's id.
        from_client: Whether the calls are those of a client that asks its own user, so that the
            kernel's `approval="writes"` does not cover them.
    """

    functions: Mapping[str, KernelFunction]
    variables: Mapping[str, Any] | None = None
    may_pause: bool = False
    on_begin: Callable[[FunctionCall], None] | None = None
    key: str | None = None
    from_client: bool = False

    @classmethod
    def for_call(cls, call: FunctionCall, registered: Mapping[str, KernelFunction]) -> "CallRunner":
        """For a call that was left to the caller. It may be to a function that no plugin has."""
        origin: CallRunner | None = vars(call).get("origin")
        if origin is None:  # it was made by hand, or loaded
            return cls(registered)
        return cls(registered if call.name in registered else origin.functions, origin.variables)

    def hand_over(self, calls: Iterable[FunctionCall]) -> None:
        for call in calls:
            vars(call)["origin"] = CallRunner(self.functions, self.variables)

    async def run(self, step: ModelCall, decision: Decision | None = None) -> CallResult:
        asked = step.call

        async def attempt(step: ModelCall) -> None:
            step.result = await self._attempt(step, asked, decision)

        await step.kernel.filters.run(step, attempt)
        result = step.result
        if result is None:
            if not step.stop:
                raise no_outcome("result")
            return _failed(asked, FunctionError("The run was stopped. This call did not run."))
        if result.call.id != asked.id:  # a filter's cached result, which must answer this call
            return CallResult(asked, result.text, result.value, result.error, result.media)
        return result

    async def _attempt(
        self, step: ModelCall, asked: FunctionCall, decision: Decision | None
    ) -> CallResult:
        call = step.call
        function = self.functions.get(call.name) if call.offered else None
        if decision and not decision.approved:
            return _failed(call, decision.refusal(call.name))
        if function is None:
            problem = f"There is no function '{call.name}'. Use the exact name of one on offer."
            return _failed(call, NotFoundError(problem))
        if call.error:
            return _failed(call, ArgumentError(f"{call.error} The function did not run."))
        arguments = KernelArguments(call.arguments)
        for name, value in arguments.items():
            if isinstance(value, (dict, list)):  # the function must not change the history
                arguments[name] = copy.deepcopy(value)
        invocation = Invocation(
            step.kernel,
            function,
            arguments,
            context=step.context,
            call=call,
            variables=self.variables,
            nested=True,
            decision=decision,
            key=self.key,
            guard_writes=step.kernel.approval == "writes" and not self.from_client,
            may_pause=self.may_pause,
            on_start=self.on_begin and functools.partial(self.on_begin, asked),
        )
        try:
            result = await function.invoke(invocation)
        except RunStopped:
            raise
        except SystemExit as exit:  # as argparse does on a bad value, which a model may well give
            logger.error("%s tried to exit", call.name, exc_info=exit)
            return CallResult(call, _FAILED, error=RuntimeError(f"SystemExit({exit.code!r})"))
        except Exception as error:
            mistake = isinstance(error, ArgumentError) and not invocation.started
            if mistake or isinstance(error, FunctionError):
                return _failed(call, error)
            logger.error("%s failed", call.name, exc_info=error)
            return CallResult(call, _FAILED, error=error)
        try:
            text, media = split_media(result.text if result.value is None else result.value)
            text = _sendable(text, function.max_result_size)
        except Exception as error:
            logger.error("The result of %s has no text form", call.name, exc_info=error)
            text = "The function ran, but its result cannot be shown."
            return CallResult(call, text, result.value, error)
        if invocation.decision and invocation.decision.arguments:
            changes = to_text(invocation.decision.arguments)
            text = f"(The approver changed these arguments: {changes})\n{text}"
        return CallResult(call, text, result.value, media=media)


def _failed(call: FunctionCall, error: Exception) -> CallResult:
    return CallResult(call, _sendable(f"Error: {error}", 10_000), error=error)


def _sendable(text: str, limit: int) -> str:
    if len(text) > limit:
        text = f"{text[:limit]}\n[Cut: these are the first {limit} of {len(text)} characters.]"
    # A lone surrogate, as in an odd file name, would make the history impossible to send.
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
