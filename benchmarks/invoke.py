"""CPU time to invoke a method function, and a pipeline of five, beside Semantic Kernel.

SK has no pipelines any more, so its five steps are five calls of `invoke`. It runs a synchronous
function on the event loop, as Kernlet does with `inline=True`; by default Kernlet uses a thread.
The two take turns, and each figure is the lowest of seven processes.
"""

import asyncio
import json
import subprocess
import sys
import time

TARGET = 5


async def later(input: str, times: int = 1) -> str:
    """Add marks to a text."""
    return input + "!" * times


def now(input: str, times: int = 1) -> str:
    """Add marks to a text."""
    return input + "!" * times


def kernlet_jobs(method, **options):
    from kernlet import Kernel, KernelArguments, KernelFunction

    kernel = Kernel()
    (function,) = kernel.add_plugin([KernelFunction.from_method(method, **options)], "p")

    async def once():
        return (await kernel.invoke(function, input="a", times="5")).value

    async def five():
        return (await kernel.run(KernelArguments("a", times=1), *[function] * 5)).value

    return once, five


def sk_jobs(method):
    from semantic_kernel import Kernel
    from semantic_kernel.functions import kernel_function

    kernel = Kernel()
    function = kernel.add_function("p", kernel_function(method))

    async def once():
        return (await kernel.invoke(function, input="a", times="5")).value

    async def five():
        text = "a"
        for _ in range(5):
            text = (await kernel.invoke(function, input=text, times=1)).value
        return text

    return once, five


async def microseconds(job):
    assert await job() == "a!!!!!"
    rounds = []
    for _ in range(7):
        start = time.process_time()
        for _ in range(300):
            await job()
        rounds.append((time.process_time() - start) / 300)
    return sorted(rounds)[3] * 1e6


async def measure(library):
    if library == "sk":
        kinds = {"async": sk_jobs(later), "sync, inline": sk_jobs(now), "sync": sk_jobs(now)}
    else:
        kinds = {
            "async": kernlet_jobs(later),
            "sync, inline": kernlet_jobs(now, inline=True),
            "sync": kernlet_jobs(now),
        }
    return {kind: [await microseconds(job) for job in jobs] for kind, jobs in kinds.items()}


def main():
    from peers import interpreter

    def timed(name):
        return json.loads(subprocess.check_output([interpreter(name), __file__, name]))

    def lowest(runs):
        return {kind: [min(run[kind][job] for run in runs) for job in (0, 1)] for kind in runs[0]}

    turns = [(timed("kernlet"), timed("sk")) for _ in range(7)]
    ours, theirs = map(lowest, zip(*turns, strict=True))
    print("| Function | invoke, µs | SK | Ratio | Pipeline, µs | SK | Ratio |")
    for kind in ours:
        pairs = zip(ours[kind], theirs[kind], strict=True)
        print(f"| {kind} |", " | ".join(f"{a:.1f} | {b:.0f} | {b / a:.1f}×" for a, b in pairs), "|")
    return any(b / a < TARGET for a, b in zip(ours["async"], theirs["async"], strict=True))


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(asyncio.run(measure(sys.argv[1]))))
    else:
        sys.exit(main())
