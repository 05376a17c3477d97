"""The one workflow. It runs the kernel's own loop, on a kernel whose effects are activities."""

import contextlib
import sys
from typing import Any

from msgspec.structs import replace
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from kernlet import ChatHistory, ConfigurationError, FunctionResult, Kernel, KernelError
from kernlet.connectors.http import encode
from kernlet.functions.types import SchemaType, python_type
from kernlet.planners import HandlebarsPlan
from kernlet.runtime import telemetry
from kernlet.temporal.activities import decision_of, ended
from kernlet.temporal.effects import DurableEffects
from kernlet.temporal.errors import Fault, LimitReached
from kernlet.temporal.payloads import (
    FORMAT_VERSION,
    MAX_PAYLOAD_BYTES,
    WORKFLOW,
    Event,
    Job,
    Outcome,
    Page,
    Verdict,
    dump,
    load,
)
from kernlet.temporal.values import Value, pack, unpack, unpack_settings

KERNEL = "kernlet.kernel"
"""The name under which a worker gives the workflow its kernel."""


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    def __init__(self) -> None:
        own: Kernel = workflow.extern_functions()[KERNEL]()
        self._effects = DurableEffects(own)
        self._kernel = own.copy()
        self._kernel.effects, self._kernel.approver = self._effects, self._effects.approve
        self._ended = False

    @workflow.run
    async def run(self, raw: RawValue) -> RawValue:
        telemetry.muted.set(True)  # a replay would record everything again
        try:
            result = await self._work(load(raw, Job))
            return _fitted(_outcome(result))
        except Exception as error:
            fault = Fault.of(error)
            failed = Outcome(fault=fault)
            if isinstance(error, KernelError):
                failed.usage = error.usage or failed.usage
                failed.messages = None if error.history is None else list(error.history)
                failed.call_results = [ended(done) for done in error.call_results]
            try:
                details = _fitted(failed)
            except KernelError:
                details = dump(Outcome(fault=fault, usage=failed.usage))
            message = str(fault.error())[:2000]
            raise ApplicationError(message, details, type=fault.name, non_retryable=True) from None
        finally:
            self._ended = True

    async def _work(self, job: Job) -> FunctionResult[Any]:
        if job.version != FORMAT_VERSION:
            raise ConfigurationError(
                f"The run has format version {job.version}. Upgrade the workers."
            )
        kernel, arguments = self._kernel, unpack(job.arguments)
        options: dict[str, Any] = {
            "settings": unpack_settings(job.settings),
            "context": job.context.read(),
        }
        output: Any = _output_type(job)
        if job.kind == "chat":
            return await kernel.chat(ChatHistory(messages=job.messages), output=output, **options)
        if job.kind == "invoke":
            return await kernel.invoke(job.functions[0], arguments, output=output, **options)
        if job.kind == "run":
            return await kernel.run(arguments, *job.functions, **options)
        assert job.plan is not None
        plan = HandlebarsPlan(
            job.plan.template,
            functions=job.plan.functions,
            exclude=job.plan.exclude,
            allow_loops=job.plan.allow_loops,
        )
        return await plan.invoke(kernel, arguments, **options)

    @workflow.query
    def events(self, start: int) -> RawValue:
        page: list[Event] = []
        room = MAX_PAYLOAD_BYTES - 100
        for event in self._effects.events[start:]:
            room -= len(encode(event)) + 1
            if room < 0 and page:
                break
            page.append(event)
        return dump(
            Page(events=page, last=self._ended and start + len(page) == len(self._effects.events))
        )

    @workflow.query
    def pending(self) -> RawValue:
        effects = self._effects
        return dump([call for id, call in effects.waiting.items() if id not in effects.verdicts])

    @workflow.update
    def decide(self, raw: RawValue) -> None:
        verdict = load(raw, Verdict)
        self._effects.verdicts[verdict.id] = verdict

    @decide.validator
    def _check(self, raw: RawValue) -> None:
        """A mistake in a decision is the caller's, so it must not use up the call."""
        verdict = load(raw, Verdict)
        call, decision = self._effects.waiting.get(verdict.id), decision_of(verdict)
        if call is None or verdict.id in self._effects.verdicts:
            raise ValueError(f"No call with the id {verdict.id!r} is waiting for a decision.")
        if decision and decision.arguments:
            signature = self._kernel.plugins.function(call.name).signature
            signature.bind(decision.edit(call.arguments, signature, call.name), call.name)


def _output_type(job: Job) -> Any:
    """The class itself if this worker has loaded it, so that its validators can ask for repairs."""
    if job.output is None:
        return None
    module, _, name = job.output_class.partition(":")
    own = getattr(sys.modules.get(module), name, None)
    same = isinstance(own, type) and python_type(own).schema == job.output
    return own if same else SchemaType(job.output)


def _outcome(result: FunctionResult[Any]) -> Outcome:
    return Outcome(
        value=Value.of(result.value),
        usage=result.usage,
        finish_reason=result.finish_reason,
        messages=None if result.history is None else list(result.history),
        calls=result.calls,
        call_results=[ended(done) for done in result.call_results],
        choices=list(result.choices),
        variables=pack(result.variables),
        metadata=result.metadata,
    )


def _fitted(outcome: Outcome) -> RawValue:
    """If it is too large, leave out the calls' results first: `watch` has them too."""
    with contextlib.suppress(LimitReached):
        return dump(outcome)
    return dump(replace(outcome, call_results=[]), "The run ended, but its result")
