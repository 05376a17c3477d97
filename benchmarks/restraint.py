"""Measures whether a local model calls a function when one is needed, and only then.

    python benchmarks/restraint.py [--split dev] [--model NAME] [--method auto native]

The questions in restraint.json are model-labelled. Tune on dev only. No function is run.
"""

import argparse
import asyncio
import json
import sys
from pathlib import Path

from kernlet import FunctionResult, Kernel
from kernlet.connectors import LocalChat
from kernlet.connectors.local.sources import DEFAULT_MODEL
from kernlet.plugins import TimePlugin

SETTINGS = {"function_call_behavior": "manual", "temperature": 0, "max_tokens": 80}


def get_weather(city: str) -> None:
    """Get the weather in a city."""


def add(a: int, b: int) -> None:
    """Add two numbers."""


def read_file(path: str) -> None:
    """Read a file."""


def delete_file(path: str) -> None:
    """Delete a file."""


def send_email(to: str, body: str) -> None:
    """Send an email."""


def search_products(query: str) -> None:
    """Search the shop's products."""


def order_status(order: str) -> None:
    """Get the status of an order."""


def cancel_order(order: str) -> None:
    """Cancel an order."""


def refund_order(order: str) -> None:
    """Refund an order."""


PLUGINS = {
    "time": TimePlugin(),
    "office": [get_weather, add, read_file, delete_file, send_email],
    "shop": [search_products, order_status, cancel_order, refund_order],
}


def is_right(kind: str, result: FunctionResult, expected: list[str] | str | None = None) -> bool:
    names = [call.name.rpartition(".")[2] for call in result.calls]
    if kind == "calls":
        return len(names) == 1 and names[0] in expected
    return not names and (expected or "").lower() in result.text.lower()


async def measure(options: argparse.Namespace, method: str) -> None:
    questions = json.loads(Path(__file__).with_suffix(".json").read_bytes())[options.split]
    service = LocalChat(options.model, function_calling=method)
    scores = []
    for kind, cases in questions.items():
        right = 0
        for plugin, question, *expected in cases:
            kernel = Kernel(service)
            kernel.add_plugin(PLUGINS[plugin], plugin)
            result = await kernel.invoke_prompt("{{$text}}", text=question, settings=SETTINGS)
            if is_right(kind, result, *expected):
                right += 1
            elif options.verbose:
                print(question, [c.name for c in result.calls], repr(result.text), file=sys.stderr)
        scores.append(f"{right} of {len(cases)}")
    service.close()
    print(f"| {method} | {' | '.join(scores)} |", flush=True)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--split", choices=["held-out", "dev"], default="held-out")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    methods = ["auto", "native", "manual"]
    parser.add_argument("--method", nargs="+", choices=methods, default=["auto", "native"])
    parser.add_argument("--verbose", action="store_true", help="show each case that went wrong")
    options = parser.parse_args()
    print("| Method | The needed call | A direct answer | No call for a negation |")
    print("| --- | --- | --- | --- |")
    for method in options.method:
        await measure(options, method)


if __name__ == "__main__":
    asyncio.run(main())
