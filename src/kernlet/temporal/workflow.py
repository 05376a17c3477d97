"""The one workflow. It runs the kernel's own loop, on a kernel whose effects are activities."""

import contextlib
from typing import Any

from msgspec.structs import replace
from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from kernlet import ArgumentError, ChatHistory, FunctionResult, Kernel, KernelError
from kernlet.calling.loop import Conversation
from kernlet.filters import Invocation
from kernlet.planners import HandlebarsPlan
from kernlet.runtime import telemetry
from kernlet.runtime.switches import randomness
from kernlet.schema.types import python_type
from kernlet.schema.validation import SchemaType
from kernlet.temporal.effects import DurableEffects
from kernlet.temporal.errors import Fault, LimitReached
from kernlet.temporal.payloads import (
    MAX_PAYLOAD_BYTES,
    WORKFLOW,
    Ended,
    Event,
    Job,
    Outcome,
    Page,
    Verdict,
    dump,
    load,
    load_job,
)
from kernlet.temporal.settings import unpack_settings
from kernlet.temporal.values import loaded_class, unpack
from kernlet.transport.endpoint import encode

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
        randomness.set(workflow.random())
        try:
            result = await self._work(load_job(raw))
            return _fitted(Outcome.of(result))
        except Exception as error:
            raise _failure(error) from None
        finally:
            self._ended = True

    async def _work(self, job: Job) -> FunctionResult[Any]:
        kernel, arguments = self._kernel, unpack(job.arguments)
        settings, context = unpack_settings(job.settings), job.context.read()
        options: dict[str, Any] = {"settings": settings, "context": context}
        shown: dict[str, Any] = options | {"output": _output_type(job), "emit": self._effects.show}
        if job.kind == "chat":
            service, history = (
                kernel.services.get_model(settings),
                ChatHistory(messages=job.messages),
            )
            return await Conversation(kernel, service, history, may_pause=True, **shown).run()
        if job.kind == "invoke":
            function = kernel.plugins.resolve(job.functions[0])
            return await self._effects.invoke(Invocation(kernel, function, arguments, **shown))
        self._effects.shows_steps = True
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
        call, decision = self._effects.waiting.get(verdict.id), verdict.decision()
        if call is None or verdict.id in self._effects.verdicts:
            raise ArgumentError(f"No call with the id {verdict.id!r} is waiting for a decision.")
        if decision.arguments:
            signature = self._kernel.plugins.function(call.name).signature
            signature.bind(decision.edit(call.arguments, signature, call.name), call.name)


def _output_type(job: Job) -> Any:
    """The class itself if this worker has loaded it, so that its validators can ask for repairs."""
    if job.output is None:
        return None
    own = loaded_class(job.output_class)
    same = own is not None and python_type(own).schema == job.output
    return own if same else SchemaType(job.output)


def _failure(error: Exception) -> ApplicationError:
    """This must not raise: Temporal would try the workflow again for ever."""
    fault = Fault.of(error)
    failed = Outcome(fault=fault)
    details = None
    if isinstance(error, KernelError):
        failed.usage = error.usage or failed.usage
        with contextlib.suppress(KernelError):
            messages = None if error.history is None else list(error.history)
            results = [Ended.of(done) for done in error.call_results]
            details = _fitted(replace(failed, messages=messages, call_results=results))
    message, name = str(fault.error())[:2000], fault.kind.partition(":")[2]
    return ApplicationError(message, details or dump(failed), type=name, non_retryable=True)


def _fitted(outcome: Outcome) -> RawValue:
    """If it is too large, leave out the calls' results first: `watch` has them too."""
    with contextlib.suppress(LimitReached):
        return dump(outcome)
    return dump(replace(outcome, call_results=[]), "The run ended, but its result")
