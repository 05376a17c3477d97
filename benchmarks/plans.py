"""CPU time to parse, check and run Handlebars plans of growing length.

    python benchmarks/plans.py

Each step calls a function that does nothing and keeps its result. A run includes its own check.
Each figure is the best of three.
"""

import asyncio
import contextlib
import time

from kernlet import Kernel, kernel_function
from kernlet.planners import HandlebarsPlan, PlanError

STEPS = (100, 1_000, 10_000)
ROUNDS = 3
READS = {
    "the step before": "v{}",
    "an argument": "start",
    "another letter case": "V{}",
    "a misspelt name": "w{}",
}


class Steps:
    @kernel_function
    async def same(self, n: int) -> int:
        return n


async def timings(kernel, source):
    """Milliseconds to parse, to check and, unless the plan is faulty, to run."""
    marks = [time.process_time()]
    plan = HandlebarsPlan(source)
    marks.append(time.process_time())
    with contextlib.suppress(PlanError):
        try:
            plan.check(kernel, ["start"])
        finally:
            marks.append(time.process_time())
        await plan.invoke(kernel, {"start": 1})
        marks.append(time.process_time())
    return [(marks[n] - marks[n - 1]) * 1000 for n in range(1, len(marks))]


async def main():
    kernel = Kernel(plugins=[Steps()])
    print("| Each step reads | Steps | Parse, ms | Check, ms | Run, ms |\n" + "| --- " * 5 + "|")
    for name, read in READS.items():
        for count in STEPS:
            steps = [f'{{{{set "v{n + 1}" (Steps-same {read.format(n)})}}}}' for n in range(count)]
            source = "\n".join(['{{set "v0" 1}}', *steps])
            rounds = [await timings(kernel, source) for _ in range(ROUNDS)]
            cells = [f"{min(times):,.1f}" for times in zip(*rounds, strict=True)]
            print(f"| {name} | {count:,} | {' | '.join([*cells, 'rejected'][:3])} |")


if __name__ == "__main__":
    asyncio.run(main())
