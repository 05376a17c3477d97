"""What `kernlet serve` adds to a provider's latency, and its memory under 1,000 streams.

    python benchmarks/serve.py [STREAMS]

A scripted provider, the server and this client are three processes on loopback. Each load is sent
straight to the provider, and then through the server. In `crowd`, the provider holds every stream
after its first chunk until all are open, so they really are concurrent, and then sends the rest
at a steady pace. A chunk carries the time at which it was sent, which gives its delay. Memory is
read from /proc, so this needs Linux. Exits 1 if any stream fails or loses a chunk.
"""

import asyncio
import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
from aiohttp import web

CHUNKS, PACE, SINGLES, DEADLINE = 20, 0.25, 300, 120
TOKEN = "benchmark"


def frame(delta, ending=None):
    choice = {"index": 0, "delta": delta, "finish_reason": ending}
    return f"data: {json.dumps({'id': 'r', 'model': 'm', 'choices': [choice]})}\n\n".encode()


async def provide():
    """A request's text is the number of streams that are to be open at once."""
    waiting = []

    async def complete(request):
        crowd = int((await request.json())["messages"][0]["content"])
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(frame({"content": f"{time.monotonic()} "}))
        waiting.append(released := asyncio.get_running_loop().create_future())
        if len(waiting) == crowd:
            for rank in range(crowd):
                waiting.pop().set_result(rank / crowd)
        offset = await released
        for number in range(1, CHUNKS):
            if crowd > 1:  # spread over the period, as independent streams would be
                await asyncio.sleep(PACE + PACE * offset * (number == 1))
            await response.write(frame({"content": f"{time.monotonic()} "}))
        await response.write(frame({}, "stop") + b"data: [DONE]\n\n")
        return response

    app = web.Application()
    app.router.add_post("/v1/chat/completions", complete)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    print(f"http://127.0.0.1:{runner.addresses[0][1]}/v1", flush=True)
    await asyncio.Event().wait()


async def read_stream(session, url, crowd):
    """Seconds to the first chunk and to the end, and the delay of each later chunk."""
    body = {"model": "m", "stream": True, "messages": [{"role": "user", "content": str(crowd)}]}
    began, arrivals, delays, done = time.monotonic(), [], [], False
    async with session.post(f"{url}/chat/completions", json=body) as response:
        async for line in response.content:
            if line.startswith(b"data: [DONE]"):
                done = True
            elif line.startswith(b"data: "):
                event = json.loads(line[6:])
                if "error" in event:
                    raise RuntimeError(event["error"])
                if text := event["choices"][0]["delta"].get("content"):
                    arrivals.append(time.monotonic())
                    delays.append(arrivals[-1] - float(text))
    if not done or len(delays) != CHUNKS:
        raise RuntimeError(f"HTTP {response.status}, {len(delays)} of {CHUNKS} chunks")
    return arrivals[0] - began, time.monotonic() - began, delays[1:]


def spread(seconds):
    cuts = statistics.quantiles(seconds, n=100)
    return cuts[49] * 1000, cuts[98] * 1000


async def measure(url, streams):
    """The median and 99th percentile of each figure, in milliseconds."""
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0), headers={"Authorization": f"Bearer {TOKEN}"}
    )
    async with asyncio.timeout(DEADLINE), session:
        singles = [await read_stream(session, url, 1) for _ in range(SINGLES + 20)][20:]
        crowd = await asyncio.gather(*(read_stream(session, url, streams) for _ in range(streams)))
    return {
        "alone: first chunk": spread([first for first, _, _ in singles]),
        f"alone: all {CHUNKS} chunks": spread([whole for _, whole, _ in singles]),
        "crowd: first chunk": spread([first for first, _, _ in crowd]),
        "crowd: delay of a chunk": spread([delay for _, _, delays in crowd for delay in delays]),
    }


def megabytes(process, field):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


@contextlib.contextmanager
def started(*arguments, **variables):
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | variables) as process:
        try:
            yield process
        finally:
            process.kill()


def main(streams):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4 * streams + 1024), hard))
    with tempfile.TemporaryDirectory() as folder, started(__file__, "provide") as provider:
        direct_url = provider.stdout.readline().decode().strip()
        app = Path(folder, "app.py")
        app.write_text("from kernlet import Kernel\nkernel = Kernel('openai:m')\n")
        command = ["-m", "kernlet", "serve", str(app), "--port", "0", "--max-runs", str(streams)]
        variables = {"OPENAI_BASE_URL": direct_url, "OPENAI_API_KEY": "none", "no_proxy": "*"}
        with started(*command, KERNLET_TOKEN=TOKEN, **variables) as server:
            served_url = [server.stdout.readline() for _ in range(2)][1].split()[1].decode()
            idle = megabytes(server, "VmRSS")
            direct = asyncio.run(measure(direct_url, streams))
            served = asyncio.run(measure(served_url, streams))
            peak = megabytes(server, "VmHWM")
    print(f"{streams} streams at once, each with all {CHUNKS} chunks, and no error\n")
    print(f"{'ms, median / p99':26}{'direct':>18}{'served':>18}{'added (median)':>16}")
    for name, (median, tail) in served.items():
        cells = [f"{direct[name][0]:.2f} / {direct[name][1]:.2f}", f"{median:.2f} / {tail:.2f}"]
        print(f"{name:26}{cells[0]:>18}{cells[1]:>18}{median - direct[name][0]:>16.2f}")
    each = (peak - idle) * 1024 / streams
    print(f"\nServer's memory: {idle:.0f} MB idle, {peak:.0f} MB at most, {each:.0f} kB a stream")


if __name__ == "__main__":
    if sys.argv[1:] == ["provide"]:
        asyncio.run(provide())
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 1000)
