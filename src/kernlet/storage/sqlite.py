"""A store in one file, which several processes on one machine may share."""

import asyncio
import contextlib
import functools
import json
import os
import re
import shutil
import sqlite3
import tempfile
import threading
import time
import weakref
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, TypeVar

from kernlet.errors import ConfigurationError
from kernlet.runtime.threads import in_thread
from kernlet.storage.database import Database, Each, Statement, Steps, StorageError

T = TypeVar("T")

TEMPORARY = ":memory:"
BUSY_SECONDS = 60
_IDLE_CONNECTIONS = 4


class SqliteDatabase(Database):
    dialect = "sqlite"
    name_type = "TEXT"
    _find_versions = "SELECT 1 FROM sqlite_master WHERE name = 'kernlet_versions'"

    def __init__(self, path: str) -> None:
        super().__init__(path)
        if "\0" in path:
            raise ConfigurationError(f"A store's path cannot hold a NUL: {path!r}.")
        # A true in-memory database would be private to one connection, and so to one thread.
        folder = tempfile.mkdtemp(prefix="kernlet-") if path == TEMPORARY else None
        self.path = Path(folder, "store.db") if folder else Path(path).expanduser().resolve()
        self._idle: dict[int, list[sqlite3.Connection]] = {}  # by process, in case of a fork
        weakref.finalize(self, _clean_up, os.getpid(), self._idle, folder)

    async def _transact(self, steps: Callable[[], Steps[T]], *, write: bool) -> T:
        return await in_thread(self._run, steps, write)

    def _run(self, steps: Callable[[], Steps[T]], write: bool) -> T:
        idle = self._idle.setdefault(os.getpid(), [])
        try:
            try:
                connection = idle.pop()
            except IndexError:
                connection = self._connect()
            try:
                with connection, contextlib.closing(steps()) as running:
                    connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                    rows: Any = None
                    while True:
                        try:
                            statement = running.send(rows)
                        except StopIteration as end:
                            return end.value  # type: ignore[no-any-return]
                        rows = _execute(connection, statement)
            finally:
                if len(idle) < _IDLE_CONNECTIONS and not connection.in_transaction:
                    idle.append(connection)
                else:
                    connection.close()
        except (sqlite3.Error, OSError) as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> StorageError:
        cause = "it is a folder, not a file" if self.path.is_dir() else error
        return StorageError(f"The store {self.label} cannot be used: {cause}.")

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(
            self.path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                connection.execute("PRAGMA synchronous = FULL")
                return connection
            except sqlite3.Error as error:
                # A change of journal mode does not wait for other connections by itself.
                if not _is_busy(error) or time.monotonic() > deadline:
                    connection.close()
                    raise
                time.sleep(0.01)

    def _exclude_other_creators(self) -> Steps[None]:
        yield from ()  # a write has the whole file to itself

    def among(self, parameter: str) -> str:
        return f"IN (SELECT value FROM json_each({parameter}))"

    def _marker(self, token: int) -> Path:
        return Path(f"{self.path}-writers", f"{token:x}")

    @contextlib.asynccontextmanager
    async def presence(self, token: int) -> AsyncIterator[None]:
        marker = _Marker(self._marker(token))
        try:
            try:
                await in_thread(marker.lock)
            except (sqlite3.Error, OSError) as error:
                raise self._failure(error) from error
            yield
        finally:
            await asyncio.shield(in_thread(marker.remove))

    def is_present(self, token: int) -> Steps[bool]:
        yield from ()
        path = self._marker(token)
        try:
            probe = sqlite3.connect(f"{path.as_uri()}?mode=ro", timeout=0, uri=True)
            with contextlib.closing(probe):
                probe.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            if _is_busy(error):
                return True
            if path.exists():
                raise
        with contextlib.suppress(OSError):
            path.unlink()
        return False

    async def renew_presence(self) -> None:
        """A file's lock is not lost while its process lives."""


class _Marker:
    """An empty database that is held locked.

    That is a file lock on every system that SQLite runs on, which ends with its process.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._removed = path, False
        self._connection: sqlite3.Connection | None = None
        self._turn = threading.Lock()  # after a cancellation, `remove` can overtake `lock`

    def lock(self) -> None:
        with self._turn:
            if not self._removed:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._connection = sqlite3.connect(self._path, check_same_thread=False)
                self._connection.execute("PRAGMA journal_mode = OFF")
                self._connection.execute("BEGIN EXCLUSIVE")

    def remove(self) -> None:
        with self._turn, contextlib.suppress(OSError):
            self._removed = True
            if self._connection:
                self._connection.close()
                self._path.unlink()


def _is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


@functools.lru_cache(maxsize=256)
def _numbered(sql: str) -> str:
    return re.sub(r"\$(?=\d)", "?", sql)


def _execute(connection: sqlite3.Connection, statement: Statement) -> list[Any]:
    if isinstance(statement, Each):
        return connection.executemany(_numbered(statement.sql), statement.rows).fetchall()
    sql, *values = statement
    bound = [json.dumps(v, ensure_ascii=False) if isinstance(v, list) else v for v in values]
    return connection.execute(_numbered(sql), bound).fetchall()


def _clean_up(owner: int, idle: dict[int, list[sqlite3.Connection]], folder: str | None) -> None:
    for connection in idle.pop(os.getpid(), ()):
        connection.close()
    if folder and owner == os.getpid():
        shutil.rmtree(folder, ignore_errors=True)
