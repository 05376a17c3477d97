"""100,000 requests, and what the process holds as they go.

Whole and streamed runs, with async and synchronous functions, and streams that are left early.
"""

import asyncio
import gc
import subprocess
import sys
import threading
from pathlib import Path

import psutil

from kernlet import Kernel
from kernlet.connectors import OpenAIChat

REQUESTS, AT_ONCE, MOST_GROWTH_MB = 100_000, 10, 2
AUTO = {"function_call_behavior": "auto"}


async def forecast(city: str, days: int) -> str:
    return f"{city}:{days}"


def blocking(city: str, days: int) -> str:
    return f"{city}:{days}"


async def five_requests(kernel, number):
    result = await kernel.invoke_prompt(f"Question {number}: {{{{$a}}}}", a=number, settings=AUTO)
    assert result.text == "2|Oslo:3|Oslo:3"
    words = {"model_id": "stream"}
    assert len([_ async for _ in kernel.invoke_prompt_stream("Go", settings=words)]) == 20
    async for _ in kernel.invoke_prompt_stream("Go", settings=words):
        break
    await kernel.invoke_prompt("Hello", settings={"model_id": "chat"})


async def soak(url):
    services = [OpenAIChat(model, base_url=url) for model in ("tools", "stream", "chat")]
    kernel, process, sizes = Kernel(services, plugins=[forecast, blocking]), psutil.Process(), []
    for tenth in range(1, 11):
        for turn in range(REQUESTS // 10 // 5 // AT_ONCE):
            await asyncio.gather(*(five_requests(kernel, (tenth, turn, n)) for n in range(AT_ONCE)))
        gc.collect()
        sizes.append(process.memory_info().rss / 2**20)
        tasks, threads = len(asyncio.all_tasks()), threading.active_count()
        sockets = len(process.net_connections())
        print(
            f"{tenth * REQUESTS // 10:>7} requests: {sizes[-1]:.1f} MB, "
            f"{tasks} tasks, {threads} threads, {sockets} sockets"
        )
    leaked = tasks > 1 or max(threads, sockets) > 2 * AT_ONCE
    return leaked or sizes[-1] - sizes[0] > MOST_GROWTH_MB


if __name__ == "__main__":
    command = [sys.executable, Path(__file__).parent / "overhead" / "server.py", "20"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            sys.exit(asyncio.run(soak(f"http://127.0.0.1:{int(server.stdout.readline())}/v1")))
        finally:
            server.terminate()
