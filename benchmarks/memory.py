"""Search over 100,000 vectors of 384 dimensions: python benchmarks/memory.py embedded|sk|postgres

The vectors are the default model's, of distinct lines of prose in the installed Python packages.
They are computed once and cached. No figure includes the time that embedding takes.
"""

import argparse
import asyncio
import json
import random
import re
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import numpy as np
from peers import HOME, interpreter

from kernlet.connectors import LocalEmbedding
from kernlet.memory import Memory, Record
from kernlet.services import Embeddings

SIZE, QUERIES, GROUPS = 100_000, 200, 50
CORPUS = HOME / "sentence-vectors.npy"
PROSE = re.compile(r"^[ #]*((?:[A-Za-z']+[,.]? ){5,11}[A-Za-z']+)", re.M)


def prose() -> list[str]:
    lines: dict[str, None] = {}
    for folder in ("stdlib", "purelib"):
        for path in sorted(Path(sysconfig.get_path(folder)).rglob("*.py")):
            lines |= dict.fromkeys(PROSE.findall(path.read_text("utf-8", "replace").lower()))
    return list(lines)


async def corpus() -> np.ndarray:
    """The stored vectors, and after them the queries."""
    if not CORPUS.exists():
        chosen = random.Random(0).sample(prose(), SIZE + QUERIES)
        model = LocalEmbedding()
        parts = [
            np.float32((await model.embed(chosen[start : start + 1000])).vectors)
            for start in range(0, len(chosen), 1000)
        ]
        HOME.mkdir(parents=True, exist_ok=True)
        np.save(CORPUS, np.concatenate(parts))
    return np.load(CORPUS)


class Lookup:
    """An embedding service for which the text "7" is the corpus's vector 7."""

    model_id = "lookup"

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = vectors

    async def embed(self, texts):
        return Embeddings([self.vectors[int(text)] for text in texts])


async def filled(store: str, vectors: np.ndarray, size: int) -> Memory:
    memory, start = Memory(store, embedder=Lookup(vectors)), time.perf_counter()
    await memory.save_many(Record(str(n), str(n), {"group": n % GROUPS}) for n in range(size))
    print(f"saved {size:,} in {time.perf_counter() - start:.1f} s", flush=True)
    return memory


async def timed(awaitable):
    start = time.perf_counter()
    return await awaitable, (time.perf_counter() - start) * 1000


WRITER = """
import asyncio, sys, numpy
from memory import CORPUS, Lookup, Memory
asyncio.run(Memory(sys.argv[1], embedder=Lookup(numpy.load(CORPUS))).save(sys.argv[2], "new"))
"""


async def embedded(vectors: np.ndarray, folder: str) -> None:
    memory = await filled(f"{folder}/store.db", vectors, SIZE)
    print(f"first search, which loads the matrix: {(await timed(memory.search('0')))[1]:.0f} ms")
    matrix, bare, ours, filtered = vectors[:SIZE].copy(), [], [], []
    for query in range(SIZE, SIZE + QUERIES):  # in turns, so that both meet the same load
        start = time.perf_counter()
        matrix @ vectors[query]
        bare.append((time.perf_counter() - start) * 1000)
        ours.append((await timed(memory.search(str(query), limit=10)))[1])
        filtered.append((await timed(memory.search(str(query), limit=10, where={"group": 7})))[1])
    product, search = statistics.median(bare), statistics.median(ours)
    print(f"median: product {product:.2f} ms, search {search:.2f} ms, {search / product:.2f}x")
    print(f"median with a 2% filter: {statistics.median(filtered):.2f} ms")
    for query, what in ((SIZE, "added"), (SIZE + 1, "replaced")):
        command = [sys.executable, "-c", WRITER, f"{folder}/store.db", str(query)]
        await asyncio.to_thread(subprocess.run, command, check=True, cwd=Path(__file__).parent)
        (best, *_), took = await timed(memory.search(str(query)))
        print(f"another process {what} a record: found {best.id == 'new'}, in {took:.1f} ms")


SK = """
import asyncio, json, sys, time, numpy
from dataclasses import dataclass
from typing import Annotated
from semantic_kernel.connectors.in_memory import InMemoryCollection
from semantic_kernel.data.vector import VectorStoreField as Field, vectorstoremodel

@vectorstoremodel
@dataclass
class Row:
    id: Annotated[str, Field("key")]
    vector: Annotated[
        list[float] | None, Field("vector", dimensions=384, distance_function="cosine_similarity")
    ] = None

async def main(vectors, size, queries):
    rows, report = InMemoryCollection(record_type=Row, collection_name="rows"), []
    await rows.upsert([Row(str(n), vectors[n].tolist()) for n in range(size)])
    for query in queries:
        vector, start = vectors[query].tolist(), time.perf_counter()
        ids = [hit.record.id async for hit in (await rows.search(vector=vector, top=10)).results]
        report.append([ids, (time.perf_counter() - start) * 1000])
    print(json.dumps(report))

asyncio.run(main(numpy.load(sys.argv[1]), *json.loads(sys.argv[2])))
"""


async def sk(vectors: np.ndarray, folder: str, size: int = 10_000) -> None:
    queries = list(range(SIZE, SIZE + 20))
    command = [interpreter("sk"), "-c", SK, CORPUS, json.dumps([size, queries])]
    theirs = json.loads(await asyncio.to_thread(subprocess.check_output, command))
    memory = await filled(f"{folder}/store.db", vectors, size)
    ours = [await timed(memory.search(str(query), limit=10)) for query in queries]
    same = sum({m.id for m in a[0]} == set(b[0]) for a, b in zip(ours, theirs, strict=True))
    slow, fast = (statistics.median(took for _, took in runs) for runs in (theirs, ours))
    print(f"median: SK {slow:.1f} ms, Kernlet {fast:.2f} ms, {slow / fast:.0f}x")
    print(f"the same ten records for {same} of {len(queries)} queries")


async def postgres(vectors: np.ndarray, folder: str) -> None:
    sys.path.insert(0, str(Path(__file__).parent.parent))
    from tests.support.postgres import database, server

    with server() as running, database(running) as url:
        memory = await filled(url, vectors, SIZE)
        for label, groups in (("no", None), ("a 2%", [7]), ("a 20%", list(range(10)))):
            allowed = np.flatnonzero(np.isin(np.arange(SIZE) % GROUPS, groups or range(GROUPS)))
            matrix, where, found, times = vectors[allowed], groups and {"group": groups}, 0, []
            for query in range(SIZE, SIZE + QUERIES):
                best = allowed[np.argsort(matrix @ vectors[query])[-10:]]
                matches, took = await timed(memory.search(str(query), limit=10, where=where))
                found += len({int(match.id) for match in matches} & set(best))
                times.append(took)
            recall, median = found / 10 / QUERIES, statistics.median(times)
            print(f"{label} filter: recall@10 {recall:.3f}, median {median:.1f} ms", flush=True)


async def main() -> None:
    parts = {"embedded": embedded, "sk": sk, "postgres": postgres}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    part = parts[parser.parse_args().part]
    with tempfile.TemporaryDirectory() as folder:
        await part(await corpus(), folder)


if __name__ == "__main__":
    asyncio.run(main())
