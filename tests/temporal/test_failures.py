import asyncio

import pytest
from msgspec.structs import replace
from temporalio.exceptions import ApplicationError

from kernlet import (
    ApprovalRefused,
    ArgumentError,
    BudgetExceeded,
    ConfigurationError,
    FunctionError,
    InvocationCancelled,
    Kernel,
    KernelFunction,
    Message,
    kernel_function,
)
from kernlet.filters import Invocation, ModelCall, Rendering
from kernlet.services import Reply
from kernlet.temporal import (
    DurableClient,
    LimitReached,
    RemoteError,
    RunStuck,
    client,
    create_replayer,
    create_worker,
)
from kernlet.testing import ScriptedChat
from tests.support.chats import AUTO, asking, outputs
from tests.support.provider import call, calls
from tests.support.temporal import waiting

KEY = "sk-not-a-real-key-123"
PROMPT = KernelFunction.from_prompt("a {{p.pin}}", name="prompt")


def pin():
    return "1234"


async def ended(run):
    return await asyncio.wait_for((await run).result(), 60)


@pytest.mark.parametrize("message", ["\ud800", "x" * 2_000_000], ids=["surrogate", "long"])
async def test_an_error_that_cannot_be_stored_still_ends_the_run(
    provider, runs, serve, queue, message
):
    async def stop(context: Rendering, next):
        raise FunctionError(f"No. {message}")

    await serve(provider.kernel(PROMPT, pin, filters=[stop]))
    with pytest.raises(FunctionError, match=r"No\. "):
        await ended(runs.invoke(queue, "p.prompt"))


@pytest.mark.parametrize("kind", [ApplicationError, SystemExit, asyncio.CancelledError])
async def test_no_kind_of_exception_leaves_its_text(provider, runs, serve, queue, kind):
    began = []

    @kernel_function(idempotent=True)
    async def fail():
        began.append(kind)
        raise kind(KEY)

    await serve(provider.kernel(fail))
    raised = RuntimeError if kind is SystemExit else kind
    with pytest.raises(RemoteError, match=raised.__name__):
        await ended(runs.invoke(queue, "p.fail"))
    events = (await runs.get(queue).handle.fetch_history()).events
    assert KEY.encode() not in b"".join(event.SerializeToString() for event in events)
    assert len(began) == 1


async def test_large_parallel_calls_are_sent_a_few_at_a_time(provider, runs, serve, queue):
    async def reads_history(context: ModelCall, next):
        await next(context)

    await serve(provider.script(calls(*[("p-pin", {})] * 6)).kernel(pin, filters=[reads_history]))
    result = await ended(runs.chat(queue, asking("x" * 900_000), AUTO))
    assert outputs(result.history) == ["1234"] * 6


async def test_results_that_outgrow_the_record_at_once_are_a_clear_error(
    provider, runs, serve, queue
):
    def large():
        return "x" * 900_000

    await serve(provider.script(calls(*[("p-large", {})] * 40)).kernel(large))
    with pytest.raises(LimitReached):
        await ended(runs.chat(queue, asking(), AUTO))


async def test_watching_shows_no_more_than_a_stream(provider, runs, serve, queue):
    async def hide(context: Invocation, next):
        context.emit = None
        await next(context)
        if context.function.name == "prompt":
            context.result.value = "####"

    await serve(provider.kernel(PROMPT, pin, filters=[hide]))
    provider.default = "1234"
    for run in (await runs.invoke(queue, "p.prompt"), await runs.run(queue + "b", "", "p.prompt")):
        shown = repr([chunk async for chunk in run.watch()])
        assert "####" in shown
        assert "1234" not in shown


@pytest.mark.parametrize("name", ["p.pay", "p.guarded"])
async def test_the_kernels_approver_decides_where_it_would(provider, runs, serve, queue, name):
    kernel = provider.kernel(
        KernelFunction.from_method(pin, name="pay", approval=True),
        KernelFunction.from_prompt("a", name="guarded", approval=True),
    )
    kernel.approver = lambda call, context: (call.name, context) == (name, "ann")
    await serve(kernel)
    assert (await ended(runs.run(queue, "", name, context="ann"))).text in ("1234", "ok")
    with pytest.raises(ApprovalRefused):
        await ended(runs.run(queue + "b", "", name, context="bob"))


async def test_a_filter_changes_an_approved_prompt_call_once(provider, runs, serve, queue):
    async def double(context: ModelCall, next):
        context.call = replace(context.call, arguments={"n": context.call.arguments["n"] * 2})
        await next(context)

    guarded = KernelFunction.from_prompt("{{$n}}", name="guarded", approval=True)
    await serve(provider.script(call("p-guarded", n="a")).kernel(guarded, filters=[double]))
    run = await runs.chat(queue, asking(), AUTO)
    await run.decide((await waiting(run))[0].id, True)
    await run.result()
    assert provider.requests[1]["messages"][0]["content"] == "aa"


async def test_a_run_cancelled_before_any_worker_came_does_nothing(provider, runs, serve, queue):
    run = await runs.chat(queue, asking())
    await run.cancel()
    await serve(provider.kernel())
    with pytest.raises(InvocationCancelled):
        await run.result()
    assert not provider.requests


async def test_a_run_that_cannot_be_replayed_says_so_and_stays_open(
    provider, runs, serve, queue, monkeypatch
):
    monkeypatch.setattr(client, "CHECK_SECONDS", 0.2)
    monkeypatch.setattr(client, "STUCK_ATTEMPTS", 2)
    pay = KernelFunction.from_method(pin, name="pay", approval=True)
    async with create_worker(runs.client, provider.kernel(pay), queue=queue):
        run = await runs.run(queue, "", "p.pay")
        await waiting(run)
    await serve(provider.kernel(KernelFunction.from_prompt("a", name="pay")))
    await run.cancel()
    with pytest.raises(RunStuck, match="Nondeterminism"):
        await run.result()
    await run.handle.terminate()
    with pytest.raises(InvocationCancelled):
        await run.result()


async def test_services_that_share_a_name_are_told_apart(runs, serve, queue):
    first, second = ScriptedChat("first"), ScriptedChat("second")
    kernel = Kernel(first)
    kernel.add_service(second, first.model_id)
    await serve(kernel)
    assert (await ended(runs.chat(queue, asking()))).text == "first"


async def test_text_services_of_one_model_are_told_apart(runs, serve, queue):
    class Text:
        model_id = "m"

        def __init__(self, answer):
            self.answer = answer

        async def generate(self, prompt, settings=None, emit=None):
            return Reply(Message.of("assistant", self.answer))

    await serve(Kernel({"a": Text("first"), "b": Text("second")}))
    assert (await ended(runs.chat(queue, asking(), {"service_id": "b"}))).text == "second"


async def test_mistakes_in_ids_and_namespaces_are_named(temporal, runs, queue):
    with pytest.raises(ArgumentError, match="length"):
        await runs.chat("x" * 2000, asking())
    with pytest.raises(ConfigurationError, match="nope"):
        await DurableClient.connect(temporal, namespace="nope")


async def test_when_time_is_up_only_a_call_that_began_is_in_doubt(provider, runs, serve, queue):
    async def slow():
        await asyncio.sleep(60)

    kernel = provider.script(calls(("p-pay", {}), ("p-slow", {}), ("p-pay_slowly", {}))).kernel(
        KernelFunction.from_method(pin, name="pay", approval=True),
        slow,
        KernelFunction.from_method(slow, name="pay_slowly", approval=True),
    )
    await serve(kernel)
    run = await runs.chat(queue, asking(), AUTO | {"budget": {"seconds": 8}})
    (approved,) = [each for each in await waiting(run, 2) if each.name == "p.pay_slowly"]
    await run.decide(approved.id, True)
    with pytest.raises(BudgetExceeded) as caught:
        await run.result()
    unanswered, *begun = outputs(caught.value.history)
    assert "It did not run" in unanswered
    assert ["outcome unknown" in text for text in begun] == [True, True]


async def test_a_template_that_picks_at_random_replays(provider, runs, serve, queue):
    source = "{% for _ in range(20) %}{% if [0, 1] | random %}{{ p.pin() }}{% endif %}{% endfor %}."
    kernel = provider.kernel(KernelFunction.from_prompt(source, name="pick", format="jinja2"), pin)
    await serve(kernel)
    run = await runs.invoke(queue, "p.pick")
    await run.result()
    history = await run.handle.fetch_history()
    for _ in range(5):
        await create_replayer(kernel).replay_workflow(history)


async def test_a_workflow_catches_a_steps_error_by_its_class(runs, serve, queue):
    def fail():
        raise KeyError("a secret")

    async def careful(kernel: Kernel) -> str:
        try:
            await kernel.invoke("functions.fail")
        except KeyError as error:
            return str(error)

    await serve(Kernel(plugins=[fail, KernelFunction.from_method(careful, workflow=True)]))
    said = (await (await runs.invoke(queue, "functions.careful")).result()).value
    assert "KeyError" in said and "secret" not in said
