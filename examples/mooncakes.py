"""How many days until mooncakes? Three ways to call functions. Usage: mooncakes.py [MODEL]

It needs the `lunar` extra, and a model that reads Chinese, which the embedded default does not.
"""

import asyncio
import sys

from kernlet import (
    ChatHistory,
    FunctionCallBehavior,
    FunctionCallBuilder,
    Kernel,
    KernelFunction,
    PromptExecutionSettings,
)
from kernlet.plugins import LunarPlugin

QUESTION = "现在离吃月饼还有多少天？"
AUTO = PromptExecutionSettings(function_call_behavior=FunctionCallBehavior.auto())
MANUAL = PromptExecutionSettings(function_call_behavior=FunctionCallBehavior.manual())


async def from_a_prompt(kernel: Kernel) -> None:
    async for chunk in kernel.invoke_prompt_stream(QUESTION, settings=AUTO):
        print(chunk, end="")
    print()


async def in_a_chat(kernel: Kernel) -> None:
    history = ChatHistory("农历日期请写成“九月初三”这样的形式。")
    history.add_user_message(QUESTION)
    async for chunk in kernel.chat_stream(history, AUTO):
        print(chunk, end="")
    print()


async def by_hand(kernel: Kernel) -> None:
    history = ChatHistory()
    history.add_user_message(f"中秋节吃月饼，{QUESTION}")
    for _ in range(5):
        builder = FunctionCallBuilder()
        async for chunk in kernel.chat_stream(history, MANUAL):
            print(chunk, end="")
            builder.append(chunk)
        if not (calls := builder.build()):
            break
        for call in calls:
            result = await call.invoke(kernel)
            print(f"{call.name}: {result}")
            history.add(result.to_message())
    print()


async def main(model: str = "local:") -> None:
    today = LunarPlugin().today
    function = KernelFunction.from_method(
        today, name="GetChineseDay", description="返回今天的农历日期"
    )
    kernel = Kernel(model)
    kernel.add_plugin([function], "HelperFunctions")
    for flow in (from_a_prompt, in_a_chat, by_hand):
        await flow(kernel)


asyncio.run(main(*sys.argv[1:]))
