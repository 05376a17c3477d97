"""Kills a writer at random moments, and checks its thread: python benchmarks/crashes.py [STORE]

The writer is a process of its own. Its functions and its model note in a file what they did and
saw, which is the evidence that the stored thread is compared with.
"""

import argparse
import asyncio
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from kernlet import FunctionCall, Kernel, Message, OutcomeUnknown, kernel_function
from kernlet.assistants import Assistant, Threads
from kernlet.services import Reply

THREAD = "crashes"
_NOT_REPEATABLE = ("functions.pay", "functions.refund")


async def write(store: str, evidence: str, endless: bool) -> None:
    file = os.open(evidence, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(*event: object) -> None:
        os.write(file, json.dumps(event).encode() + b"\n")

    async def work(id: str) -> str:
        note("ran", id)
        await asyncio.sleep(random.random() / 100)
        return "done"

    async def pay(id: str) -> str:
        return await work(id)

    @kernel_function(approval=True)
    async def refund(id: str) -> str:
        return await work(id)

    @kernel_function(idempotent=True)
    async def look(id: str) -> str:
        return await work(id)

    @kernel_function(workflow=True)
    async def errand(id: str, kernel: Kernel) -> str:
        """Its steps are nested, and one of them waits for approval."""
        await work_in(kernel, "look", id)
        await asyncio.gather(work_in(kernel, "pay", id), work_in(kernel, "refund", id))
        return "done"

    async def work_in(kernel: Kernel, name: str, id: str) -> None:
        with contextlib.suppress(OutcomeUnknown):
            await kernel.invoke(name, id=f"{id}/functions.{name}")

    class Model:
        model_id = "model"

        async def complete(self, request, emit=None):
            note("saw", len(request.messages))
            await asyncio.sleep(0.003)
            if request.messages[-1].output:
                return Reply(Message.of("assistant", "Done."))
            names = ("pay", "look", "refund", "errand", "pay")
            ids = {os.urandom(8).hex(): name for name in names}
            calls = [FunctionCall(f"functions.{name}", {"id": id}, id) for id, name in ids.items()]
            return Reply(Message.of("assistant", *calls))

    async def finish(turn) -> None:
        result = await turn
        while result.finish_reason == "approval":
            note("approved", *(call.arguments["id"] for call in result.calls))
            result = await assistant.resume(THREAD, {call.id: True for call in result.calls})
        note("saw", len(result.history))

    functions = [pay, refund, look, errand]
    assistant = Assistant(Model(), plugins=functions, store=store, reducer=None, wait=10)
    exists = await assistant.threads.get(THREAD)
    print("ready", flush=True)
    if exists:
        await finish(assistant.resume(THREAD))
    while endless:
        await finish(assistant.send(THREAD, "Go on."))


def run(store: str, folder: Path, kills: int, seed: int) -> Counter:
    """Counts what happened. Raises `AssertionError` if a promise was broken."""
    chance, evidence, threads = random.Random(seed), folder / "evidence", Threads(store)
    evidence.touch()
    command = [sys.executable, __file__, store, "--evidence", str(evidence)]
    before, runs_when_finished, tally = [], {}, Counter()
    for number in range(kills + 1):
        is_last = number == kills
        with subprocess.Popen(command + ["--finish"] * is_last, stdout=subprocess.PIPE) as writer:
            assert writer.stdout.readline() == b"ready\n"
            if not is_last:
                time.sleep(chance.uniform(0, 0.25))
                assert writer.poll() is None, "the writer could not go on"
                writer.kill()
        thread = asyncio.run(threads.get(THREAD))
        history = list(thread.history) if thread else []
        events = [json.loads(line) for line in evidence.read_text().splitlines()]
        runs = Counter(event[1] for event in events if event[0] == "ran")
        approved = {id for event in events if event[0] == "approved" for id in event[1:]}
        seen = max((event[1] for event in events if event[0] == "saw"), default=0)
        remaining = iter(history)
        assert all(message in remaining for message in before), "a committed message was lost"
        assert len(history) >= seen, "a step began before the one before it was committed"
        names = {call.id: call.name for message in history for call in message.calls}
        for id, count in runs.items():
            outer, _, inner = id.partition("/")
            name = inner or names[outer]
            assert count == 1 or name == "functions.look", "a call was repeated"
            assert id in approved or name != "functions.refund", "a call was not approved"
        outputs = [message.output for message in history if message.output]
        for output in outputs:
            errand = output.name == "functions.errand"
            count = runs[f"{output.call_id}/functions.look" if errand else output.call_id]
            assert runs_when_finished.setdefault(output.call_id, count) == count, "it had finished"
            unknown = "outcome unknown" in output.text and output.name in _NOT_REPEATABLE
            assert unknown or (output.text == "done" and count), f"a wrong result: {output}"
        before = history
        tally["kills that left calls open"] += bool(thread and thread.history.pending_calls)
    assert writer.returncode == 0 and not thread.unfinished and len(outputs) == len(names)
    tally.update(kills=kills, messages=len(history), calls=len(names))
    tally["outcome unknown"] = sum(output.failed for output in outputs)
    tally["idempotent calls run again"] = sum(count > 1 for count in runs.values())
    return tally


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", nargs="?", help="an empty store; a temporary file unless given")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--evidence", help=argparse.SUPPRESS)
    parser.add_argument("--finish", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.evidence:
        asyncio.run(write(given.store, given.evidence, not given.finish))
    else:
        with tempfile.TemporaryDirectory() as folder:
            counts = run(given.store or f"{folder}/store.db", Path(folder), given.kills, given.seed)
        print("Nothing was lost or repeated:", dict(counts))
