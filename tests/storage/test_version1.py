"""Stores that were written at version 1 keep opening, and mean what they meant."""

import contextlib
import sqlite3
from pathlib import Path

import pytest

from kernlet import kernel_function
from kernlet.assistants import Assistant
from kernlet.memory import Memory, Record
from kernlet.services import Embeddings
from kernlet.testing import ScriptedChat
from tests.support.postgres import sql

DUMPS = Path(__file__).parent / "version1"


class Lengths:
    model_id = "lengths"

    async def embed(self, texts):
        return Embeddings([[len(text), 4] for text in texts])


@pytest.fixture
def old(store):
    if store.startswith("postgresql://"):
        sql(store, f"DO $$ BEGIN {_dump('postgres').replace('SELECT ', 'PERFORM ')} END $$")
    else:
        with contextlib.closing(sqlite3.connect(store)) as connection:
            connection.executescript(_dump("sqlite"))
    return store


def _dump(name):
    return (DUMPS / f"{name}.sql").read_text("utf-8")


async def test_a_collection(old):
    memory = Memory(old, "notes", embedder=Lengths())
    first = Record("Café 月饼\0", "a", {"user": "o'Brien", "n": [1, True]})
    assert await memory.list(where={"user": "o'Brien", "n": 1.0}) == [first]
    (found,) = await memory.search("CAFE  月饼", hybrid=True, limit=1)
    assert (found.id, found.score) == ("a", pytest.approx(1))
    assert (await memory.save_many([first, "tea"])).unchanged == 2
    await memory.save("A new and longer one", "b")
    assert [match.id for match in await memory.search("x" * 20)][:2] == ["b", "a"]


async def test_threads_that_ended_paused_or_crashed(old):
    @kernel_function(approval=True)
    def refund(amount: int) -> str:
        return f"refunded {amount}"

    model = ScriptedChat("Done.", "Sorry.")
    assistant = Assistant(model, plugins=[refund], store=old)
    assert [thread.name for thread in await assistant.threads.list()] == ["cut", "open", "done"]
    assert (await assistant.resume("done")).text == "Hello."
    assert [call.id for call in (await assistant.threads.read("open")).approvals] == ["b"]
    await assistant.resume("open", {"b": True})
    said = [message.text for message in model.requests[0].messages]
    assert (said[0], said[3][-10:], said[4]) == ("Serve Ann.", "refunded 7", "refunded 1")
    assert "outcome unknown" in (await assistant.resume("cut")).history[-2].text
