"""Functions in a row, each given the last one's result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from kernlet.contents import FunctionResult, KernelArguments
from kernlet.functions import KernelFunction
from kernlet.functions.runs import Run
from kernlet.runtime import telemetry
from kernlet.settings import PromptExecutionSettings

if TYPE_CHECKING:
    from kernlet.kernel import Kernel


async def run_pipeline(
    kernel: Kernel,
    variables: KernelArguments,
    functions: Sequence[KernelFunction],
    settings: PromptExecutionSettings,
    context: Any,
) -> FunctionResult[Any]:
    with (
        telemetry.span("invoke_workflow", {"gen_ai.operation.name": "invoke_workflow"}),
        Run(context, settings.budget) as run,
    ):
        result = await run.in_time(_in_turn(kernel, variables, functions, settings))
        return replace(result, usage=run.usage, variables=variables)


async def _in_turn(
    kernel: Kernel,
    variables: KernelArguments,
    functions: Sequence[KernelFunction],
    settings: PromptExecutionSettings,
) -> FunctionResult[Any]:
    result: FunctionResult[Any] = FunctionResult(variables.get("input"))
    for function in functions:
        outcome = await function.invoke_as_step(kernel, variables, settings=settings)
        value = outcome.value
        if value is None and function.output_schema == {"type": "null"}:
            continue  # declared `-> None`, so it has no result to pass on
        result = outcome
        variables.assign(value if isinstance(value, KernelArguments) else {"input": value})
    return result
