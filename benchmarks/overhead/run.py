"""What a library itself costs per request, beside its peers, in one run.

Run it with the interpreter that has kernlet. Each peer gets a virtual environment of its own
under $KERNLET_PEERS (default ~/.cache/kernlet-peers). Exits 0 if every target is met.

    cold     CPU from interpreter start to the first answer, with tools
    chat     CPU for one prompt and one reply
    tools    CPU for two requests with two parallel calls between them
    stream   CPU for one streamed reply
    history  CPU for one turn on a long history
    crowd    wall time for many conversations at once, at 100 ms per reply
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

from peers import BASELINES, PEERS, interpreter  # noqa: E402

# How many times cheaper than the best peer kernlet must be.
TARGETS = {"cold": 2, "chat": 4, "tools": 5, "stream": 10, "history": 10, "crowd": 5}
ENVIRONMENT = {
    "AGNO_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "NO_PROXY": "127.0.0.1",
    "PYTHONDONTWRITEBYTECODE": "",  # a cold start is timed with compiled files, as installed
}


def measure(name: str, url: str, workload: str, sizes: dict[str, int]) -> dict[str, float]:
    driver = HERE / "drivers" / f"{name}.py"
    command = [interpreter(name), HERE / "worker.py", driver, url, workload, json.dumps(sizes)]
    runs = []
    for _ in range(3 if workload == "cold" else 1):
        done = subprocess.run(
            command, capture_output=True, text=True, env=os.environ | ENVIRONMENT, timeout=300
        )
        if done.returncode:
            raise SystemExit(f"{done.stderr[-2000:]}\n{name} failed on {workload}")
        runs.append(json.loads(done.stdout.splitlines()[-1]))
    return min(runs, key=lambda run: run["ms"])


def compare(names: list[str], url: str, workload: str, sizes: dict[str, int]) -> float | None:
    """Print one row. Return kernlet's lead over the best peer, if both ran."""
    runs = {name: measure(name, url, workload, sizes) for name in names}
    cells = (f"{name} {run['ms']:.2f} ms {run['mb']:.1f} MB" for name, run in runs.items())
    print(f"{workload:8}", " | ".join(cells), flush=True)
    peers = [run["ms"] for name, run in runs.items() if name in PEERS]
    return min(peers) / runs["kernlet"]["ms"] if peers and "kernlet" in runs else None


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("workloads", nargs="*", default=list(TARGETS))
    parser.add_argument("--only", default=",".join(["kernlet", *PEERS, *BASELINES]))
    defaults = {"tools": 20, "chunks": 500, "history": 200, "crowd": 500}
    for size, default in defaults.items():
        parser.add_argument(f"--{size}", type=int, default=default)
    options = parser.parse_args()
    sizes = {size: getattr(options, size) for size in defaults}
    command = [sys.executable, HERE / "server.py", str(options.chunks)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"http://127.0.0.1:{int(server.stdout.readline())}/v1"
            leads = {w: compare(options.only.split(","), url, w, sizes) for w in options.workloads}
        finally:
            server.terminate()
    print(", ".join(f"{w} {x:.1f}x (target {TARGETS[w]}x)" for w, x in leads.items() if x))
    return 0 if all(x and x >= TARGETS[w] for w, x in leads.items()) else 1


if __name__ == "__main__":
    sys.exit(main())
