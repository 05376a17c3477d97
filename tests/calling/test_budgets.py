import asyncio

import pytest

from kernlet import (
    Budget,
    BudgetExceeded,
    FunctionTimeout,
    Kernel,
    KernelFunction,
    ServiceError,
    Usage,
)
from tests.support.chats import AUTO, asking, outputs
from tests.support.provider import Turn, call, calls, whole


async def work(seconds: float = 0):
    await asyncio.sleep(seconds)
    return "done"


def within(**limits):
    return AUTO | {"budget": Budget(**limits)}


async def test_a_round_that_would_pass_the_calls_budget_does_not_start(provider, chat):
    provider.default = calls(("p-work", {}), ("p-work", {}))
    with pytest.raises(BudgetExceeded, match="3 calls") as caught:
        await chat(provider.kernel(work), asking(), within(calls=3))
    assert [told[-8:] for told in outputs(caught.value.history)] == ["done"] * 2 + ["not run."] * 2
    assert caught.value.usage == Usage(20, 10)


@pytest.mark.parametrize(("usage", "requests"), [({"prompt_tokens": 60}, 2), (None, 3)])
async def test_the_token_budget_holds_even_if_the_provider_counts_nothing(
    provider, chat, usage, requests
):
    provider.default = Turn(calls=(("p-work", {}),), usage=usage)
    with pytest.raises(BudgetExceeded, match="of its 100 tokens"):
        await chat(provider.kernel(work), asking(), within(tokens=100))
    assert len(provider.requests) == requests


async def test_nested_prompts_count_toward_the_run(provider):
    inner = KernelFunction.from_prompt("{{$input}}", name="inner")
    with pytest.raises(BudgetExceeded) as caught:
        await provider.kernel().run("a", inner, inner, inner, settings={"budget": {"tokens": 30}})
    assert (caught.value.usage, len(provider.requests)) == (Usage(20, 10), 2)

    async def delegate(kernel: Kernel):
        return await kernel.chat(asking(), AUTO)

    provider.script(call("p-delegate"))
    provider.default = lambda body: "enough" if "tool_choice" in body else call("p-work")
    result = await provider.kernel(work, delegate).chat(asking(), within(rounds=3))
    assert (result.finish_reason, outputs(result.history)) == ("round_limit", ["enough"])
    assert result.usage == Usage(50, 25)


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_run_out_of_time_carries_what_it_did(provider, streamed):
    kernel = provider.script(calls(("p-work", {}), ("p-work", {"seconds": 30}))).kernel(work)
    with pytest.raises(BudgetExceeded, match=r"0\.5 s") as caught:
        if streamed:
            [_ async for _ in kernel.invoke_prompt_stream("go", settings=within(seconds=0.5))]
        await kernel.invoke_prompt("go", settings=within(seconds=0.5))
    assert [told[-8:] for told in outputs(caught.value.history)] == ["done", "unknown."]
    assert caught.value.usage == Usage(10, 5)


async def test_a_failed_run_carries_what_it_did(provider):
    kernel = provider.script(call("p-work"), whole({"error": "down"}, 500)).kernel(work)
    with pytest.raises(ServiceError) as caught:
        await kernel.invoke_prompt("go", settings=AUTO)
    assert (outputs(caught.value.history), caught.value.usage) == (["done"], Usage(10, 5))
    assert (await kernel.chat(caught.value.history, AUTO)).text == "ok"


async def test_a_functions_timeout_and_result_size(provider, chat):
    slow = KernelFunction.from_method(work, timeout=0.05)
    long = KernelFunction.from_method(lambda: "雨" * 50, name="long", max_result_size=3)
    kernel = provider.script(calls(("p-work", {"seconds": 30}), ("p-long", {}))).kernel(slow, long)
    result = await chat(kernel, asking(), AUTO)
    assert outputs(result.history) == [
        "Error: p.work did not finish in 0.05 s; outcome unknown.",
        "雨雨雨\n[Cut: these are the first 3 of 50 characters.]",
    ]
    assert result.call_results[1].value == "雨" * 50
    with pytest.raises(FunctionTimeout):
        await kernel.invoke(slow, seconds=30)
