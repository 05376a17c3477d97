"""Functions in a row, each given the last one's result."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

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
    result: FunctionResult[Any] = FunctionResult(variables.get("input"))
    with telemetry.span("invoke_workflow", {"gen_ai.operation.name": "invoke_workflow"}):
        async with Run(context, settings.budget) as run:
            for function in functions:
                outcome = await function.invoke_as_step(kernel, variables, settings=settings)
                value = outcome.value
                if value is None and function.output_schema == {"type": "null"}:
                    continue  # declared `-> None`, so it has no result to pass on
                result = outcome
                variables.assign(value if isinstance(value, KernelArguments) else {"input": value})
            return dataclasses.replace(result, usage=run.usage, variables=variables)
