"""The only ways in which a run touches the world."""

from collections.abc import Awaitable
from typing import Any

from kernlet.calling.calls import CallRunner
from kernlet.calling.requests import ask
from kernlet.contents import CallResult, Emit, FunctionResult
from kernlet.filters import Invocation, ModelCall, ModelRequest
from kernlet.functions import Decision
from kernlet.functions.runs import Run
from kernlet.services import Reply


class Effects:
    """Each runs with its filters. A kernel whose `effects` do the work elsewhere keeps its loop."""

    def request(self, step: ModelRequest, run: Run, emit: Emit | None) -> Awaitable[Reply]:
        return ask(step, run, emit)

    def call(
        self, step: ModelCall, runner: CallRunner, decision: Decision | None
    ) -> Awaitable[CallResult]:
        """A call that a model asked for."""
        return runner.run(step, decision)

    def invoke(self, step: Invocation) -> Awaitable[FunctionResult[Any]]:
        """A function that code, a pipeline, a template or a plan invokes."""
        return step.function.invoke(step)
