"""One request to a model, through the filters and within the run's budget."""

import itertools
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from kernlet.contents import ChatHistory, Emit, FunctionCall, Message, Part, RequestUsage, Usage
from kernlet.filters import ModelRequest
from kernlet.filters.chain import no_outcome
from kernlet.filters.taps import Tap
from kernlet.run.run import Run
from kernlet.services import ChatRequest, Reply
from kernlet.settings import PromptExecutionSettings
from kernlet.tokens import estimate_request


def opening_messages(history: ChatHistory, settings: PromptExecutionSettings) -> Sequence[Message]:
    """The history as it stands, under the settings' system prompt if it has none of its own."""
    messages = history.messages
    if settings.system_prompt and not any(m.role in ("system", "developer") for m in messages):
        return (Message("system", (settings.system_prompt,)), *messages)
    return messages


async def ask(step: ModelRequest, run: Run, emit: Emit | None) -> Reply:
    """Make a request here, with its filters."""
    path = run.next_path() if run.listener else ""

    async def send(step: ModelRequest) -> None:
        run.check_tokens()
        run.check_time()
        model = step.service.model_id
        run.tell("request", path, model, input=step.request)
        try:
            step.reply = reply = await step.service.complete(step.request, step.emit)
        except Exception as error:
            run.tell("end", path, model, error=error)
            raise
        usage = reply.usage
        if not usage.total_tokens and run.counts_tokens():  # or the budget would never trip
            estimator = step.kernel.token_estimator
            usage = Usage(
                estimate_request(step.request.messages, step.request.tools, estimator),
                estimate_request([reply.message], (), estimator),
            )
        run.charge(RequestUsage(reply.model or model, usage))
        run.tell("end", path, model, output=reply, usage=usage)

    tap = None
    if emit is not None:
        step.emit = tap = Tap(emit, step.round, path)
    await step.kernel.filters.run(step, send)
    reply = step.reply
    if reply is None:
        raise no_outcome("reply")
    if tap and not tap.used:
        await tap.catch_up(reply.message.text, reply.message.reasoning)
    if any(not _offered(call, step.request) for call in reply.message.calls):
        parts = tuple(_marked(part, step.request) for part in reply.message.parts)
        reply = replace(reply, message=replace(reply.message, parts=parts))
    return reply


def with_fresh_ids(reply: Reply, history: ChatHistory) -> Reply:
    """Some servers number each reply's calls from 0, but a history must tell its calls apart."""
    if not any(history.has_call(call.id) for call in reply.message.calls):
        return reply
    taken = {call.id for call in reply.message.calls}

    def renamed(call: FunctionCall) -> FunctionCall:
        ids = (f"{call.id}_{number}" for number in itertools.count(len(history)))
        return replace(call, id=next(i for i in ids if i not in taken and not history.has_call(i)))

    parts = tuple(
        renamed(part) if isinstance(part, FunctionCall) and history.has_call(part.id) else part
        for part in reply.message.parts
    )
    return replace(reply, message=replace(reply.message, parts=parts))


def with_keys(reply: Reply, key_of: Callable[[FunctionCall], str]) -> Reply:
    """Calls that are left to the caller take their idempotency keys with them."""
    parts = tuple(
        replace(part, key=key_of(part)) if isinstance(part, FunctionCall) else part
        for part in reply.message.parts
    )
    return replace(reply, message=replace(reply.message, parts=parts))


def _offered(call: FunctionCall, request: ChatRequest) -> bool:
    return request.tool_choice != "none" and call.name in request.tools.by_name


def _marked(part: Part, request: ChatRequest) -> Part:
    """The mark stays on the call, so that it holds in manual mode and after a history is saved."""
    if isinstance(part, FunctionCall) and not _offered(part, request):
        return replace(part, offered=False)
    return part
