"""Postgres with pgvector: the server that KERNLET_TEST_POSTGRES names, or one started here.

The named server's user must be able to create databases and the `vector` extension.
"""

import asyncio
import contextlib
import functools
import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.programs import IS_ROOT, free_port, install_program, unavailable

PACKAGES = ["postgresql", "pgvector"]


def sql(url: str, statement: str, *values: object) -> list:
    """Run one statement, whether or not the caller is in an event loop."""
    import asyncpg

    async def run() -> list:
        connection = await asyncpg.connect(url)
        try:
            return [tuple(row) for row in await connection.fetch(statement, *values)]
        finally:
            await connection.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run()).result()


def drop_connections(url: str) -> int:
    """End every other session on this database, as a restart would. Returns how many."""
    others = "datname = current_database() AND pid <> pg_backend_pid()"
    ending = f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}"
    return len(sql(url, ending))


def _programs() -> Path:
    """The folder with `initdb`, of an installation that has pgvector."""
    if config := shutil.which("pg_config"):
        asked = subprocess.run([config, "--bindir", "--sharedir"], capture_output=True, text=True)
        programs, _, shared = asked.stdout.strip().partition("\n")
        if (
            shutil.which("initdb", path=programs)
            and Path(shared, "extension/vector.control").exists()
        ):
            return Path(programs)
    if initdb := install_program("initdb", PACKAGES):
        return initdb.parent
    unavailable(
        "No Postgres with pgvector was found, and micromamba could not install one. "
        "Install either, or set KERNLET_TEST_POSTGRES to a server's URL."
    )


@contextlib.contextmanager
def server() -> Iterator[str]:
    """The URL of a running server."""
    if named := os.environ.get("KERNLET_TEST_POSTGRES"):
        yield named
        return
    with own_server() as (url, _):
        yield url


@contextlib.contextmanager
def own_server() -> Iterator[tuple[str, Callable[[], object]]]:
    """The URL of a server that nothing else uses, and a function that restarts it as if crashed."""
    programs, user = _programs(), None
    with tempfile.TemporaryDirectory(prefix="kernlet-postgres-") as name:
        home, password, port = Path(name), secrets.token_hex(16), free_port()
        (home / "password").write_text(password)
        if IS_ROOT:  # Postgres refuses to run as root
            user = "nobody"
            shutil.chown(home, user)
            shutil.chown(home / "password", user)
        run = functools.partial(
            subprocess.run, cwd=home, user=user, check=True, stdout=subprocess.DEVNULL
        )
        account = ["-U", "kernlet", "--pwfile=password", "-A", "scram-sha-256"]
        run([programs / "initdb", "-D", "data", "-E", "UTF8", "--no-locale", "--no-sync", *account])
        with open(home / "data" / "postgresql.conf", "a") as settings:
            settings.write(f"listen_addresses = '127.0.0.1'\nport = {port}\nfsync = off\n")
            settings.write("unix_socket_directories = ''\ntimezone = 0\nlog_timezone = 0\n")
        control = [programs / "pg_ctl", "-D", "data", "-l", "log", "-m", "immediate"]
        run([*control, "start"])
        try:
            url = f"postgresql://kernlet:{password}@127.0.0.1:{port}/postgres"
            yield url, lambda: run([*control, "restart"])
        finally:
            run([*control, "stop"])


@contextlib.contextmanager
def database(url: str) -> Iterator[str]:
    """The URL of a new database on a server, which is dropped afterwards."""
    name = f"kernlet_test_{secrets.token_hex(6)}"
    sql(url, f"CREATE DATABASE {name}")
    try:
        yield urlsplit(url)._replace(path=f"/{name}").geturl()
    finally:
        sql(url, f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture(scope="session")
def postgres_server():
    with server() as url:
        yield url


@pytest.fixture
def postgres(postgres_server):
    with database(postgres_server) as url:
        yield url


@pytest.fixture
def restartable():
    if os.environ.get("KERNLET_TEST_POSTGRES"):
        pytest.skip("The server that KERNLET_TEST_POSTGRES names is not ours to restart.")
    with own_server() as running:
        yield running


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    """An empty store of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "store.db")
    return request.getfixturevalue("postgres")
