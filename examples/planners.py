"""One goal, met by each planner. Usage: planners.py MODEL

The embedded default is too weak to plan: name a real model, such as openai:gpt-5.6-sol.
"""

import asyncio
import sys

from kernlet import Kernel
from kernlet.planners import HandlebarsPlanner, StepwisePlanner
from kernlet.plugins import MathPlugin


async def main(model: str) -> None:
    kernel = Kernel(model)
    kernel.add_plugin(MathPlugin(), "math")

    planner = StepwisePlanner(max_tokens=4000)
    goal = "What do 3 teas at 4 each cost, with 2 for shipping?"
    result = await planner.execute(kernel, goal, on_step=lambda step: print("-", step.text))
    print(f"{result.outcome}: {result.answer}")

    goal = "What do `count` teas at 4 each cost, with 2 for shipping?"
    plan = await HandlebarsPlanner().create_plan(kernel, goal, {"count": 3})
    print(plan)
    for count in (3, 10):  # the model is not asked again
        print(await plan.invoke(kernel, {"count": count}))


asyncio.run(main(sys.argv[1]))
