"""A run's limits hold across workers."""

import asyncio
import contextlib

import pytest

from kernlet import BudgetExceeded, FunctionCall, Kernel, KernelFunction
from kernlet.temporal import LimitReached
from kernlet.testing import ScriptedChat
from tests.support.chats import AUTO, asking
from tests.support.shop import Shop, note


async def test_functions_that_run_side_by_side_share_one_budget(runs, serve, queue):
    shop = Shop()

    async def research(kernel: Kernel) -> None:
        await asyncio.sleep(0.05)
        await kernel.chat(asking("inner"), AUTO)

    def reply(request):
        if request.messages[0].text == "inner":
            return note()
        return [FunctionCall("functions.research") for _ in range(4)]

    functions = [shop, KernelFunction.from_method(research)]
    await serve(Kernel(ScriptedChat(*[reply] * 100), plugins=functions))
    run = await runs.chat(queue, asking(), AUTO | {"budget": {"calls": 10}})
    with contextlib.suppress(BudgetExceeded):
        await run.result()
    assert len(shop.ran) == 10 - 4


async def test_a_round_of_too_many_calls_is_refused(runs, serve, queue):
    shop = Shop()
    await serve(Kernel(ScriptedChat([note() for _ in range(1001)]), plugins=[shop]))
    with pytest.raises(LimitReached, match="1,000"):
        await (await runs.chat(queue, asking(), AUTO)).result()
    assert not shop.ran
