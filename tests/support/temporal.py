"""Temporal's real dev server on loopback, and worker processes."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.programs import find_program, free_port, unavailable


@contextlib.contextmanager
def dev_server():
    """Yields the address of KERNLET_TEST_TEMPORAL, or of a server that it starts."""
    if address := os.environ.get("KERNLET_TEST_TEMPORAL"):
        yield address
        return
    program = find_program("temporal", ["temporalio-cli"])
    if program is None:
        unavailable("Temporal's CLI is not on PATH, and micromamba could not install it.")
    port = free_port()
    command = [
        program,
        "server",
        "start-dev",
        "--headless",
        "--ip",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    environment = os.environ | {"TEMPORAL_VERSION_CHECK_DISABLED": "true"}
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=environment, **quiet) as server:
        try:
            _wait_for(port, program, server)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


def _wait_for(port, program, server):
    deadline = time.monotonic() + 60
    probe = [
        program,
        "operator",
        "namespace",
        "describe",
        "-n",
        "default",
        "--address",
        f"127.0.0.1:{port}",
    ]
    while time.monotonic() < deadline and server.poll() is None:
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            if subprocess.run(probe, capture_output=True).returncode == 0:
                return
        time.sleep(0.2)
    raise RuntimeError("Temporal's dev server did not start.")


@contextlib.contextmanager
def worker_process(target, address, queue, *options, **variables):
    """`kernlet worker`, once it is at work."""
    command = [sys.executable, "-W", "ignore", "-m", "kernlet", "worker", target]
    command += ["--address", address, "--queue", queue, *options]
    with (
        tempfile.TemporaryDirectory() as folder,
        (log := Path(folder, "log")).open("w") as errors,
        subprocess.Popen(command, env=os.environ | variables, stderr=errors) as worker,
    ):
        try:
            while "Working on" not in log.read_text():
                if worker.poll() is not None:
                    raise RuntimeError(f"The worker did not start: {log.read_text()}")
                time.sleep(0.05)
            yield worker
        finally:
            worker.kill()


async def waiting(run, count=1):
    """The run's pending calls, once there are that many."""
    async with asyncio.timeout(30):
        while len(found := await run.pending()) < count:  # noqa: ASYNC110
            await asyncio.sleep(0.05)
    return found
