"""What a step of a durable run costs, on Temporal's dev server, with a model that answers at once.

A run is two model requests with two parallel calls between them: four steps. It prints the time of
a step in a run that has the workers to itself, and then throughput and CPU with many runs at once.
"""

import asyncio
import os
import statistics
import sys
import time
import uuid
import warnings
from contextlib import ExitStack
from pathlib import Path

import psutil

from kernlet import ChatHistory, FunctionCall, Kernel, Message
from kernlet.services import Reply

RUNS, STEPS, STEPS_IN_A_ROW = 200, 4, 3


class Model:
    model_id = "instant"

    async def complete(self, request, emit=None):
        if request.messages[-1].output:
            return Reply(Message.of("assistant", "done"))
        return Reply(Message("assistant", [FunctionCall("functions.work") for _ in range(2)]))


async def work():
    return 1


kernel = Kernel(Model(), plugins=[work])


async def one(runs):
    history = ChatHistory()
    history.add_user_message("go")
    start = time.perf_counter()
    run = await runs.chat(uuid.uuid4().hex, history, {"function_call_behavior": "auto"})
    result = await run.result()
    assert [r.value for r in result.call_results] == [1, 1]
    return time.perf_counter() - start


def cpu(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


async def measure(address, queue, workers):
    from kernlet.temporal import DurableClient

    runs = await DurableClient.connect(address, queue=queue)
    alone = statistics.median([await one(runs) for _ in range(21)])
    server = [child for child in psutil.Process().children() if child not in workers]
    before, start = (cpu(workers), cpu(server)), time.perf_counter()
    await asyncio.gather(*(one(runs) for _ in range(RUNS)))
    seconds, steps = time.perf_counter() - start, RUNS * STEPS
    print(
        f"{len(workers)} workers: {alone / STEPS_IN_A_ROW * 1e3:.0f} ms a step alone; "
        f"{steps / seconds:.0f} steps/s with {RUNS} runs at once, each taking "
        f"{(cpu(workers) - before[0]) / steps * 1e3:.1f} ms of CPU on workers and "
        f"{(cpu(server) - before[1]) / steps * 1e3:.1f} ms on the server"
    )


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parent.parent))
    from tests.support.temporal import dev_server, worker_process

    warnings.simplefilter("ignore", FutureWarning)
    print(f"{os.cpu_count()} cores")
    for count in (1, 2, 4):
        with ExitStack() as stack:
            address = stack.enter_context(dev_server())
            started = [
                stack.enter_context(worker_process(__file__, address, "q")) for _ in range(count)
            ]
            asyncio.run(measure(address, "q", [psutil.Process(worker.pid) for worker in started]))
