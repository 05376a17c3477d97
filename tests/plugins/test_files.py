"""What `FilesPlugin` leaves behind: old files, their links, and other code's locks."""

import contextlib
import errno
import fcntl
import os
import resource
import sqlite3
import stat
import subprocess
import sys

import pytest

from kernlet import FunctionError, Kernel
from kernlet.plugins import FilesPlugin


@pytest.fixture
def files(tmp_path):
    kernel = Kernel(plugins=[FilesPlugin(tmp_path, write=True)])

    async def invoke(name, path, **arguments):
        return (await kernel.invoke(name, path=path, **arguments)).value

    return invoke


@contextlib.contextmanager
def room_for(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def is_locked(file):
    """As another process sees it."""
    code = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    ended = subprocess.run([sys.executable, "-c", code, file], capture_output=True, text=True)
    return "BlockingIOError" in ended.stderr or "PermissionError" in ended.stderr


@pytest.mark.parametrize("size", [10, 700_000])
@pytest.mark.parametrize("linked", [False, True])
async def test_a_failed_write_leaves_what_was_there(files, tmp_path, size, linked):
    (tmp_path / "a").write_text("o" * size)
    if linked:
        os.link(tmp_path / "a", tmp_path / "b")
    before = sorted(os.listdir(tmp_path))
    for path in ("a", "new"):
        with pytest.raises(FunctionError, match="too large"), room_for(600_000):
            await files("write", path, content="n" * 800_000)
    assert (tmp_path / "a").read_text() == "o" * size
    assert sorted(os.listdir(tmp_path)) == before


async def test_a_write_keeps_mode_owner_and_links(files, tmp_path):
    real = tmp_path / "real"
    real.write_text("the first text")
    real.chmod(0o751)
    os.utime(real, (0, 0))
    with contextlib.suppress(PermissionError):
        os.chown(real, 1234, 1234)
    owner = real.stat().st_uid, real.stat().st_gid
    (tmp_path / "soft").symlink_to("real")
    await files("write", "soft", content="second")
    status = real.stat()
    assert (tmp_path / "soft").is_symlink() and real.read_text() == "second"
    assert (stat.S_IMODE(status.st_mode), status.st_uid, status.st_gid) == (0o751, *owner)
    assert status.st_mtime > 0
    os.link(real, tmp_path / "hard")
    await files("write", "hard", content="3")
    assert real.read_text() == "3"


async def test_a_new_file_has_the_usual_mode_and_may_have_a_long_name(files, tmp_path):
    (tmp_path / "usual").touch()
    await files("write", "n" * 255, content="x")
    assert (tmp_path / ("n" * 255)).stat().st_mode == (tmp_path / "usual").stat().st_mode


async def test_a_file_that_cannot_be_replaced_is_written_in_place(files, tmp_path, monkeypatch):
    def busy(*_):
        raise OSError(errno.EBUSY, "a mount")

    (tmp_path / "a").write_text("the old text")
    monkeypatch.setattr(os, "replace", busy)
    await files("write", "a", content="new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
async def test_an_open_database_keeps_its_locks_and_its_rows(files, tmp_path, journal):
    with contextlib.closing(sqlite3.connect(tmp_path / "data", isolation_level=None)) as database:
        database.executescript(
            f"PRAGMA journal_mode = {journal}; CREATE TABLE t (x); BEGIN; INSERT INTO t VALUES (1)"
        )
        (tmp_path / "alias").symlink_to("data")
        for path in [*os.listdir(tmp_path), "data-locks/1"]:
            for name, arguments in [("read", {}), ("write", {"content": "x"})]:
                with pytest.raises(FunctionError, match="belongs to an SQLite database"):
                    await files(name, path, **arguments)
        await files("write", "data-notes.txt", content="x")
        await files("list", ".")
        assert is_locked(tmp_path / "data")
        assert journal != "WAL" or is_locked(tmp_path / "data-shm")
        database.execute("COMMIT")
        assert database.execute("SELECT x FROM t").fetchall() == [(1,)]


async def test_any_other_locked_file_stays_locked_and_no_descriptor_is_left(files, tmp_path):
    file = tmp_path / "app.lock"

    def descriptors():
        return sum(os.path.realpath(entry) == str(file) for entry in os.scandir("/dev/fd"))

    with file.open("w") as held:
        fcntl.lockf(held, fcntl.LOCK_EX)
        for text in ("one", "two", "3"):
            await files("write", "app.lock", content=text)
            assert await files("read", "app.lock") == text
        assert is_locked(file) and descriptors() <= 3
    await files("read", "app.lock")
    assert not is_locked(file) and descriptors() == 0
