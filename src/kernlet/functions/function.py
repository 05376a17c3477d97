"""`KernelFunction`, and the one path by which any function runs."""

from __future__ import annotations

import asyncio
import contextlib
import copy
import dataclasses
import inspect
import os
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Self, TypedDict, Unpack

from msgspec.structs import replace

from kernlet.contents import FunctionCall, FunctionResult
from kernlet.contents.messages import new_call_id
from kernlet.errors import (
    ApprovalRequired,
    ArgumentError,
    ConfigurationError,
    FunctionTimeout,
    suggest,
)
from kernlet.filters import Invocation
from kernlet.filters.chain import no_outcome
from kernlet.filters.taps import Tap
from kernlet.functions.approval import Decision, Gate, Paused, Rule
from kernlet.functions.runs import Run, guard_steps
from kernlet.functions.signature import Parameter, Signature
from kernlet.runtime.threads import in_thread
from kernlet.settings import DEFAULT_SETTINGS, PromptExecutionSettings, SettingsLike

MAX_RESULT_SIZE = 1_000_000


class FunctionOptions(TypedDict, total=False):
    """How any kind of function may be guarded.

    Attributes:
        approval: Whether a call needs approval: always, or by a predicate on its arguments.
        timeout: Seconds that it may take.
        max_result_size: The most characters of its result that a model is sent.
        idempotent: Whether running a call twice is harmless, so that it may be after a crash.
        read_only: Whether it changes nothing, so that it may be interrupted and repeated. That
            implies `idempotent`, and `Kernel(approval="writes")` does not ask about it.
    """

    approval: Rule
    timeout: float | None
    max_result_size: int
    idempotent: bool
    read_only: bool


@dataclasses.dataclass(frozen=True)
class FunctionMetadata:
    name: str
    plugin_name: str | None
    description: str
    parameters: tuple[Parameter, ...]
    input_schema: dict[str, Any]
    output_schema: dict[str, Any]


class KernelFunction:  # not an ABC, which would make each `isinstance` several times slower
    """Something that a kernel can invoke: Python code, a prompt, or an operation elsewhere."""

    composite = False
    """Whether it does nothing but ask models and run other functions, as a prompt or a plan."""

    def __init__(
        self, name: str, description: str, signature: Signature, **options: Unpack[FunctionOptions]
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ConfigurationError(f"A function needs a name, and {name!r} is not one.")
        for option in options.keys() - FunctionOptions.__annotations__.keys():
            hint = suggest(option, FunctionOptions.__annotations__)
            raise ConfigurationError(f"{name} was given an unknown option '{option}'.{hint}")
        self.name = self.qualified_name = name
        self.plugin_name: str | None = None
        self.description, self.signature = description, signature
        self.timeout = options.get("timeout")
        self.max_result_size = options.get("max_result_size", MAX_RESULT_SIZE)
        self.read_only = options.get("read_only", False)
        if not isinstance(self.read_only, bool):  # "no" is true, and would spare it an approval
            raise ConfigurationError(
                f"read_only of {name} is True or False, not {self.read_only!r}."
            )
        self.idempotent = self.read_only or options.get("idempotent", False)
        rule = options.get("approval", False)
        self._gate = Gate(rule, signature, name) if rule else None

    @staticmethod
    def from_method(
        method: Callable[..., Any],
        *,
        name: str | None = None,
        description: str | None = None,
        inline: bool | None = None,
        **options: Unpack[FunctionOptions],
    ) -> KernelFunction:
        """A function from any callable. What is given here overrides `@kernel_function`."""
        from kernlet.functions.methods import MethodFunction, marks_of

        given = {"name": name, "description": description, "inline": inline}
        chosen = {key: value for key, value in given.items() if value is not None}
        return MethodFunction(method, **{**(marks_of(method) or {}), **chosen, **options})

    @staticmethod
    def from_prompt(
        template: Any,
        *,
        name: str | None = None,
        description: str | None = None,
        format: str | None = None,
        settings: SettingsLike = None,
        **options: Unpack[FunctionOptions],
    ) -> KernelFunction:
        """A function from a prompt's text, a `PromptTemplate` or a `PromptTemplateConfig`.

        What is given here overrides what the config says.
        """
        from kernlet.prompts.function import PromptFunction

        return PromptFunction(template, name, description, format, settings, **options)

    @staticmethod
    def from_path(
        path: str | os.PathLike[str],
        *,
        name: str | None = None,
        settings: SettingsLike = None,
        **options: Unpack[FunctionOptions],
    ) -> KernelFunction:
        """A function from a YAML prompt, or from a folder with a `skprompt.txt`."""
        from kernlet.prompts.config import PromptTemplateConfig

        config = PromptTemplateConfig.from_path(path)
        return KernelFunction.from_prompt(config, name=name, settings=settings, **options)

    @property
    @abstractmethod
    def output_schema(self) -> dict[str, Any]:
        raise NotImplementedError(f"{type(self).__name__} must define `output_schema`.")

    @abstractmethod
    async def call(self, step: Invocation, values: dict[str, Any]) -> FunctionResult[Any]:
        """Do the work, with arguments that are already converted and approved."""
        raise NotImplementedError(f"{type(self).__name__} must define `call`.")

    @property
    def metadata(self) -> FunctionMetadata:
        return FunctionMetadata(
            self.name,
            self.plugin_name,
            self.description,
            self.signature.parameters,
            copy.deepcopy(self.signature.schema),
            copy.deepcopy(self.output_schema),
        )

    def in_plugin(self, plugin_name: str) -> Self:
        """A copy that belongs to a plugin."""
        twin = copy.copy(self)
        twin.plugin_name, twin.qualified_name = plugin_name, f"{plugin_name}.{self.name}"
        return twin

    def invoke_as_step(
        self,
        kernel: Any,
        variables: Mapping[str, Any],
        positional: Sequence[Any] = (),
        named: Mapping[str, Any] | None = None,
        settings: PromptExecutionSettings = DEFAULT_SETTINGS,
    ) -> Awaitable[FunctionResult[Any]]:
        """Run as a step of a pipeline, or as a call in a template."""
        arguments = self.signature.gather(self.qualified_name, variables, positional, named)
        step = Invocation(kernel, self, arguments, settings, nested=True)
        return step.kernel.effects.invoke(step)

    async def invoke(self, step: Invocation) -> FunctionResult[Any]:
        """Run the filters, the binder, the approval and the function."""
        if step.decision:
            _apply_edits(step)
        tap = None
        if step.emit is not None:
            step.emit = tap = Tap(step.emit)
        with Run(step.context, step.settings.budget) as run:
            step.context = run.context
            step.nested = step.nested or run.parent is not None
            step.guard_writes = step.guard_writes or run.guard_writes
            await run.in_time(step.kernel.filters.run(step, _execute))
            result = step.result
            if result is None:
                raise no_outcome("result")
            if result.usage is not run.usage:
                result = replace(result, usage=run.usage)
            if tap is not None and not tap.used:
                with contextlib.suppress(ArgumentError):  # a value that has no text form
                    await tap.catch_up(result.text)
            return result

    def __repr__(self) -> str:
        return f"<KernelFunction {self.qualified_name}>"


async def _execute(step: Invocation) -> None:
    """The innermost step, which a filter may take more than once."""
    function, values = step.function, _bind(step)
    # This is inside the filters, so that the rule sees the very values that the function would.
    may_need_approval = function._gate or step.guard_writes
    if may_need_approval and values not in step.approved and await _needs_approval(step, values):
        if step.decision is None or step.approved:
            step.decision = await _decide(step, values)
            _apply_edits(step)
            values = _bind(step)
        step.approved.append(values.copy())
    if step.guard_writes:
        # An approval covers the steps inside, as does the word that the function is read-only.
        guard_steps(not (function.read_only or step.approved))
    step.started = True
    if step.on_start:
        step.on_start()
    if function.timeout is None:
        step.result = await function.call(step, values)
        return
    try:
        async with asyncio.timeout(function.timeout) as deadline:
            step.result = await function.call(step, values)
    except TimeoutError:
        if not deadline.expired():
            raise
        raise FunctionTimeout(
            f"{function.qualified_name} did not finish in {function.timeout:g} s; outcome unknown."
        ) from None


async def _needs_approval(step: Invocation, values: dict[str, Any]) -> bool:
    function = step.function
    # A composite function changes nothing by itself, so its steps are asked about in its place.
    if step.guard_writes and not (function.read_only or function.composite):
        return True
    return function._gate is not None and await function._gate.applies(values)


def _apply_edits(step: Invocation) -> None:
    if step.decision and step.decision.arguments:
        function = step.function
        step.arguments = step.decision.edit(
            step.arguments, function.signature, function.qualified_name
        )


def _bind(step: Invocation) -> dict[str, Any]:
    function = step.function
    return function.signature.bind(step.arguments, function.qualified_name, step.call is not None)


async def _decide(step: Invocation, values: dict[str, Any]) -> Decision:
    """An approval from the approver. Anything else is raised: a pause, or a refusal."""
    name, approver = step.function.qualified_name, step.kernel.approver
    call = FunctionCall(name, values, step.call.id if step.call else new_call_id())
    if step.may_pause and not (step.started or step.approved):
        raise Paused(call)
    if approver is None:
        error = ApprovalRequired(f"{name} needs approval. Give the kernel an `approver`.")
        error.call = call
        raise error
    answer: Any
    if inspect.iscoroutinefunction(approver):
        answer = approver(call, step.context)
    else:
        answer = await in_thread(approver, call, step.context)
    decision = Decision.of(await answer if inspect.isawaitable(answer) else answer)
    if not decision.approved:
        raise decision.refusal(name)
    return decision
