"""How the time to import an OpenAPI document grows with its size.

    python benchmarks/openapi.py [DOCUMENT]

It imports a document, or a generated one, and then files that hold 3 and 10 copies of its paths
and components. Nothing is sent anywhere.
"""

import asyncio
import json
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from kernlet.documents import parse_json, parse_yaml, read_text
from kernlet.plugins import openapi_plugin

RUNS = 5
SHARED = ("definitions", "parameters", "responses")  # Swagger 2.0's components


def generated(size=250):
    """Every schema can be reached from every other, which is the hard case."""

    def ref(n):
        return {"$ref": f"#/components/schemas/S{n % size}"}

    fields = {f"field{n}": {"type": "string", "description": "Some text."} for n in range(20)}
    schemas = {f"S{n}": {"properties": fields | {"next": ref(n + 1)}} for n in range(size)}
    paths = {}
    for n in range(size):
        content = {"content": {"application/json": {"schema": ref(n)}}}
        paths[f"/r{n}/{{id}}"] = {"put": {"requestBody": content, "responses": {"200": content}}}
    return {"openapi": "3.1.0", "paths": paths, "components": {"schemas": schemas}}


def multiplied(document, times):
    """Each copy has paths and components of its own."""
    whole, text = json.loads(json.dumps(document)), json.dumps(document)
    pointer = rf'("#/(?:components/\w+|{"|".join(SHARED)})/)'
    for n in range(1, times):
        copy = json.loads(re.sub(pointer, rf"\1c{n}_", text))
        whole["paths"] |= {f"/c{n}{path}": item for path, item in copy["paths"].items()}
        tables = [(whole[key], copy[key]) for key in SHARED if key in copy]
        tables += [(whole["components"][k], v) for k, v in copy.get("components", {}).items()]
        for target, table in tables:
            target |= {f"c{n}_{name}": value for name, value in table.items()}
    return whole


async def measure(path):
    seconds = []
    for _ in range(RUNS):
        start = time.perf_counter()
        count = len(await openapi_plugin(path, base_url="http://127.0.0.1"))
        seconds.append(time.perf_counter() - start)
    return count, statistics.median(seconds)


def main(source=None):
    parse = parse_json if str(source).endswith(".json") else parse_yaml
    document = parse(read_text(Path(source))) if source else generated()
    print("| Copies | MB | Operations | Import, s | Per operation, ms |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for times in (1, 3, 10):
            path = Path(folder, f"{times}.json")
            size = path.write_text(json.dumps(multiplied(document, times), indent=2)) / 1e6
            count, took = asyncio.run(measure(path))
            print(f"| {times} | {size:.1f} | {count} | {took:.2f} | {took / count * 1000:.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
