"""A turn's cost in a store with few threads and in one with many: python benchmarks/threads.py

A turn is a message, a call and an answer, with a model that takes no time. The stores take turns,
so that both meet the same load. With --postgres they are databases of a server that is started.
"""

import asyncio
import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

from kernlet import FunctionCall, Message
from kernlet.assistants import Assistant
from kernlet.assistants.stored import SCHEMA
from kernlet.services import Reply
from kernlet.storage import open_database

SIZES, TURNS = (10, 100_000), 200


class Model:
    model_id = "model"

    async def complete(self, request, emit=None):
        said = "Done." if request.messages[-1].output else FunctionCall("functions.work")
        return Reply(Message.of("assistant", said))


async def work() -> str:
    return "done"


async def filled(store: str, size: int) -> Assistant:
    """One real thread, and copies of its rows."""
    assistant = Assistant(Model(), plugins=[work], store=store)
    await assistant.send("t", "Go.")
    numbers = f"WITH RECURSIVE c(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM c WHERE n < {size})"

    def copy():
        for table, columns in (
            ("kernlet_threads", "name || n, writer, revision, length, updated, turn, waiting"),
            ("kernlet_messages", "thread || n, position, message"),
        ):
            yield (f"INSERT INTO {table} {numbers} SELECT {columns} FROM {table}, c",)

    await open_database(store).write(SCHEMA, copy)
    assert len(await assistant.threads.list()) == size
    return assistant


async def main(stores: list[str]) -> None:
    times = {await filled(store, size): [] for store, size in zip(stores, SIZES, strict=True)}
    for number in range(TURNS):
        for assistant, taken in times.items():
            start = time.perf_counter()
            await assistant.send(f"t{number * 499}x", "Go.")
            taken.append((time.perf_counter() - start) * 1000)
    for size, taken in zip(SIZES, times.values(), strict=True):
        print(f"{size:,} stored threads: median {statistics.median(taken):.2f} ms a turn")


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        if "--postgres" in sys.argv:
            sys.path.insert(0, str(Path(__file__).parent.parent))
            from tests.support.postgres import database, server

            url = stack.enter_context(server())
            stores = [stack.enter_context(database(url)) for _ in SIZES]
        else:
            stores = [f"{stack.enter_context(tempfile.TemporaryDirectory())}/s.db" for _ in SIZES]
        asyncio.run(main(stores))
