"""Starts durable runs, and follows them. A client needs no kernel and no provider's key."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any, Self

import msgspec
from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
    WorkflowUpdateFailedError,
)
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.envconfig import ClientConfig
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from kernlet import (
    ArgumentError,
    ChatHistory,
    Chunk,
    Decision,
    FunctionCall,
    FunctionResult,
    InvocationCancelled,
    KernelArguments,
    NotFoundError,
    OutputError,
    UnavailableError,
)
from kernlet.experimental import experimental
from kernlet.functions.coercion import Mismatch
from kernlet.functions.types import python_type
from kernlet.planners import HandlebarsPlan
from kernlet.runtime import telemetry
from kernlet.settings import SettingsLike
from kernlet.temporal.payloads import (
    FORMAT_VERSION,
    WORKFLOW,
    Job,
    Outcome,
    Page,
    Plan,
    Verdict,
    dump,
    load,
)
from kernlet.temporal.values import Value, names_of, pack, pack_settings, unpack
from kernlet.temporal.worker import DEFAULT_QUEUE

Arguments = Mapping[str, Any] | str | None

_POLL_SECONDS = 0.25


async def connect(address: str | None = None, namespace: str | None = None) -> Client:
    """Temporal's client, set up by its usual variables, and tracing if OpenTelemetry is on."""
    options: dict[str, Any] = dict(ClientConfig.load_client_connect_config())
    options["target_host"] = address = address or options.get("target_host") or "localhost:7233"
    if namespace:
        options["namespace"] = namespace
    if telemetry.is_on():
        from temporalio.contrib.opentelemetry import TracingInterceptor

        options["interceptors"] = [TracingInterceptor()]
    try:
        return await Client.connect(**options)
    except RuntimeError as error:
        raise UnavailableError(f"Temporal cannot be reached at {address}: {error}") from None


@contextlib.contextmanager
def _explained(id: str) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status is RPCStatusCode.NOT_FOUND:
            raise NotFoundError(f"Temporal cannot find '{id}' still running: {error}") from None
        raise UnavailableError(
            f"Temporal failed on '{id}': {error}. Is a worker running?"
        ) from None


@experimental
class DurableClient:
    """Each method is the kernel's of that name, with an id first. An id runs once, ever."""

    def __init__(self, client: Client, queue: str = DEFAULT_QUEUE) -> None:
        self.client, self._queue = client, queue

    @classmethod
    async def connect(
        cls, address: str | None = None, *, queue: str = DEFAULT_QUEUE, namespace: str | None = None
    ) -> Self:
        return cls(await connect(address, namespace), queue)

    def get(self, id: str, *, output: Any = None) -> "DurableRun":
        """A run that any client started."""
        return DurableRun(self.client.get_workflow_handle(id, result_type=RawValue), output)

    async def chat(
        self,
        id: str,
        history: ChatHistory,
        settings: SettingsLike = None,
        *,
        output: Any = None,
        context: Any = None,
    ) -> "DurableRun":
        """`history` is not changed. The result has the whole conversation."""
        return await self._start(
            id, None, settings, context, output, kind="chat", messages=list(history)
        )

    async def invoke(
        self,
        id: str,
        function: str,
        arguments: Arguments = None,
        *,
        settings: SettingsLike = None,
        output: Any = None,
        context: Any = None,
    ) -> "DurableRun":
        functions = names_of([function])
        return await self._start(
            id, arguments, settings, context, output, kind="invoke", functions=functions
        )

    async def run(
        self,
        id: str,
        arguments: Any,
        *functions: str,
        settings: SettingsLike = None,
        context: Any = None,
    ) -> "DurableRun":
        return await self._start(
            id, arguments, settings, context, None, kind="run", functions=names_of(functions)
        )

    async def plan(
        self,
        id: str,
        plan: HandlebarsPlan,
        arguments: Arguments = None,
        *,
        settings: SettingsLike = None,
        context: Any = None,
    ) -> "DurableRun":
        """`plan.invoke`."""
        saved = Plan(
            template=plan.template,
            functions=names_of(plan.functions),
            exclude=names_of(plan.exclude),
            allow_loops=plan.allow_loops,
        )
        return await self._start(id, arguments, settings, context, None, kind="plan", plan=saved)

    async def _start(
        self,
        id: str,
        arguments: Any,
        settings: SettingsLike,
        context: Any,
        output: Any,
        **fields: Any,
    ) -> "DurableRun":
        job = Job(
            version=FORMAT_VERSION,
            arguments=pack(KernelArguments(arguments)),
            settings=pack_settings(settings),
            context=Value.of(context),
            output=None if output is None else python_type(output).schema,
            output_class=f"{output.__module__}:{output.__qualname__}"
            if isinstance(output, type)
            else "",
            **fields,
        )
        with _explained(id), contextlib.suppress(WorkflowAlreadyStartedError):
            await self.client.start_workflow(
                WORKFLOW,
                dump(job, "The run's input"),
                id=id,
                task_queue=self._queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            )
        return self.get(id, output=output)


class DurableRun:
    """`watch`, `pending` and `decide` are answered by a worker, so one must be running."""

    def __init__(self, handle: WorkflowHandle[Any, Any], output: Any = None) -> None:
        self.handle, self.id, self._output = handle, handle.id, output

    async def result(self) -> FunctionResult[Any]:
        """Wait for the end, through any approvals. A run's error is raised here."""
        try:
            with _explained(self.id):
                outcome = load(await self.handle.result(), Outcome)
        except WorkflowFailureError as failure:
            if not (isinstance(failure.cause, ApplicationError) and failure.cause.details):
                raise InvocationCancelled(
                    f"The run '{self.id}' was stopped: {failure.cause}"
                ) from None
            outcome = msgspec.convert(failure.cause.details[0], Outcome)
        history = None if outcome.messages is None else ChatHistory(messages=outcome.messages)
        call_results = [ended.result() for ended in outcome.call_results]
        if outcome.fault:
            error = outcome.fault.error()
            error.history, error.usage, error.call_results = history, outcome.usage, call_results
            raise error
        value = outcome.value and outcome.value.read()
        if self._output is not None and outcome.finish_reason in (None, "stop"):
            try:
                value = python_type(self._output).convert(value)
            except Mismatch as problem:
                raise OutputError(f"The result is not the `output` type: {problem}") from None
        return FunctionResult(
            value,
            outcome.usage,
            outcome.finish_reason,
            outcome.calls,
            call_results,
            tuple(outcome.choices),
            history,
            unpack(outcome.variables),
            outcome.metadata,
        )

    async def watch(self) -> AsyncIterator[Chunk]:
        """Each reply's text, call and result, from the run's start to its end."""
        seen = 0
        while True:
            page = load(await self._query("events", seen), Page)
            for event in page.events:
                result = event.ended.result() if event.ended else None
                yield Chunk(event.text, call=event.call, result=result, round=event.round)
            if page.last:
                return
            seen += len(page.events)
            if not page.events:
                with _explained(self.id):
                    if (await self.handle.describe()).status is WorkflowExecutionStatus.TERMINATED:
                        return
                await asyncio.sleep(_POLL_SECONDS)

    async def pending(self) -> list[FunctionCall]:
        """The calls that wait for approval now."""
        return load(await self._query("pending"), list[FunctionCall])

    async def decide(self, call_id: str, decision: Decision | bool) -> None:
        """Settle a pending call. Of two decisions on one call, the second is refused."""
        decided = Decision.of(decision)
        edits = pack(decided.arguments or {})
        verdict = Verdict(
            id=call_id, approved=decided.approved, reason=decided.reason, arguments=edits
        )
        try:
            with _explained(self.id):
                await self.handle.execute_update("decide", dump(verdict, "The decision"))
        except WorkflowUpdateFailedError as refusal:
            raise ArgumentError(getattr(refusal.cause, "message", str(refusal))) from None

    async def cancel(self) -> None:
        with _explained(self.id):
            await self.handle.cancel()

    async def _query(self, name: str, *arguments: Any) -> RawValue:
        with _explained(self.id):
            answer: RawValue = await self.handle.query(name, args=arguments, result_type=RawValue)
        return answer
