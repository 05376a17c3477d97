"""Finds a user's kernel from `app.py:kernel`."""

import inspect
from pathlib import Path

from kernlet import ConfigurationError, Kernel, run_sync
from kernlet.errors import suggest
from kernlet.functions.modules import import_file

TARGET = "APP.PY:KERNEL"


def load_kernel(target: str) -> Kernel:
    """The name after the colon is a kernel, or a sync or async function that makes one."""
    file, _, name = target.rpartition(":")
    if not file or not name.isidentifier():
        file, name = target, "kernel"
    if not Path(file).is_file():
        raise ConfigurationError(f"There is no file {file}. Name a kernel as app.py:kernel.")
    members = vars(import_file(Path(file)))
    if name not in members:
        kernels = [key for key, value in members.items() if isinstance(value, Kernel)]
        raise ConfigurationError(f"{file} has no '{name}'.{suggest(name, kernels)}")
    kernel = members[name]() if callable(members[name]) else members[name]
    if inspect.isawaitable(kernel):
        kernel = run_sync(kernel)
    if not isinstance(kernel, Kernel):
        raise ConfigurationError(
            f"{file}:{name} must be a Kernel. Its type is {type(kernel).__name__}."
        )
    return kernel
