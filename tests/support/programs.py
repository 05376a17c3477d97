"""Server programs that tests need: from PATH, or installed once from conda-forge."""

import os
import shutil
import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import pytest
from filelock import FileLock

IS_ROOT = hasattr(os, "geteuid") and os.geteuid() == 0
# A server may have to run as another user, who cannot enter root's home.
CACHE = Path(
    "/var/cache" if IS_ROOT else os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
)
HOME = Path(os.environ.get("KERNLET_TEST_PROGRAMS") or CACHE / "kernlet-programs")


def find_program(name: str, packages: Sequence[str]) -> Path | None:
    """The program on PATH, or else as `install_program` gives it."""
    found = shutil.which(name)
    return Path(found) if found else install_program(name, packages)


def install_program(name: str, packages: Sequence[str]) -> Path | None:
    """The program from these conda-forge packages. `None` if micromamba is missing or fails."""
    prefix = HOME / "-".join(packages)
    ready = prefix / "ready"
    HOME.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not ready.exists():
            if not (micromamba := shutil.which("micromamba")):
                return None
            shutil.rmtree(prefix, ignore_errors=True)  # what an interrupted install left
            command = [micromamba, "create", "-qy", "-p", prefix, "-c", "conda-forge", *packages]
            if subprocess.run(command, stdin=subprocess.DEVNULL).returncode:
                return None
            ready.touch()
    folders = os.pathsep.join(str(prefix / folder) for folder in ("bin", "Library/bin"))
    found = shutil.which(name, path=folders)
    return Path(found) if found else None


def unavailable(reason: str) -> NoReturn:
    """Skip the test and say why. In CI, where nothing may go untested, fail it."""
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
