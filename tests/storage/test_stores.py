import asyncio
import shutil
import sqlite3
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from kernlet import ConfigurationError, run_sync
from kernlet.storage import StorageError, open_database
from kernlet.storage.database import Schema
from tests.support.postgres import drop_connections
from tests.support.programs import free_port


def schema(version=1):
    return Schema("notes", version, lambda _: ["CREATE TABLE notes (n INTEGER PRIMARY KEY)"])


NOTES = schema()


def add(*numbers):
    for number in numbers:
        yield "INSERT INTO notes VALUES ($1)", number


def count():
    return (yield ("SELECT count(*) FROM notes",))[0][0]


async def test_many_can_be_first_to_open_a_store(store):
    await asyncio.gather(
        *(open_database(store).write(NOTES, lambda n=n: add(n)) for n in range(12))
    )
    assert await open_database(store).read(NOTES, count) == 12


async def test_a_newer_schema_is_refused(store):
    await open_database(store).write(schema(2), count)
    with pytest.raises(StorageError, match=r"version 2 .* Upgrade Kernlet"):
        await open_database(store).read(NOTES, count)


async def test_a_transaction_that_fails_leaves_nothing(store):
    database = open_database(store)
    with pytest.raises(StorageError):
        await database.write(NOTES, lambda: add(1, 2, 1))
    assert await database.read(NOTES, count) == 0


def test_one_object_serves_several_loops(store):
    database = open_database(store)
    for number, run in enumerate([asyncio.run, run_sync, asyncio.run, run_sync]):
        run(database.write(NOTES, lambda number=number: add(number)))
    assert asyncio.run(database.read(NOTES, count)) == 4


async def test_a_connection_that_drops_is_replaced(postgres):
    database, drops = open_database(postgres), []
    await database.write(NOTES, lambda: add(1))
    assert drop_connections(postgres) == 1

    def interrupted():
        yield from add(2)
        if not drops:
            drops.append(drop_connections(postgres))
        yield from add(3)

    await database.write(NOTES, interrupted)
    assert (drops, await database.read(NOTES, count)) == ([1], 3)


async def test_a_locked_file_does_not_block_the_loop(tmp_path):
    database = open_database(tmp_path / "s.db")
    await database.read(NOTES, count)
    other = sqlite3.connect(tmp_path / "s.db")
    other.execute("BEGIN IMMEDIATE")
    asyncio.get_running_loop().call_later(0.05, other.close)
    await database.write(NOTES, lambda: add(1))
    assert await database.read(NOTES, count) == 1


async def test_a_file_that_is_no_store_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database. " * 20)
    for path, cause in ((tmp_path / "notes.txt", "not a database"), (tmp_path, "folder")):
        with pytest.raises(StorageError, match=cause):
            await open_database(path).read(NOTES, count)
    assert (tmp_path / "notes.txt").read_text() == "Not a database. " * 20


URL = "postgresql://me:secret@127.0.0.1/x"
NEAR_MISSES = [f'"{URL}"', f"jdbc:{URL}", URL.encode(), Path(URL), urlsplit(URL)]
NEAR_MISSES += ["host=127.0.0.1 password=secret", "postgresql://127.0.0.1/x&password=secret"]


@pytest.mark.parametrize(
    "store", ["", None, "mysql://me:secret@127.0.0.1/x", "sqlite:///x.db", *NEAR_MISSES]
)
def test_what_is_no_store_is_refused(store):
    with pytest.raises(ConfigurationError, match="file path or a postgresql") as caught:
        open_database(store)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "form", ["me:secret@127.0.0.1:{}/x", "127.0.0.1:{}/x?password=a@secret", "127.0.0.1:secret"]
)
async def test_a_password_is_never_shown(form):
    database = open_database("postgresql://" + form.format(free_port()))
    with pytest.raises(StorageError) as caught:
        await database.read(NOTES, count)
    assert "secret" not in f"{caught.value} {database!r}"


async def test_a_file_that_is_replaced_while_it_is_open_loses_no_commit_in_silence(tmp_path):
    path = tmp_path / "folder" / "store.db"
    before = open_database(path)
    await before.write(NOTES, lambda: add(1))
    shutil.rmtree(path.parent)
    path.parent.mkdir()
    path.touch()
    with pytest.raises(StorageError, match="deleted or replaced"):
        await before.write(NOTES, lambda: add(2))
    assert await open_database(path).read(NOTES, count) == 0
