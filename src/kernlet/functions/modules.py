"""Plugins from Python files."""

import importlib.machinery
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from kernlet.errors import ConfigurationError
from kernlet.functions.plugins import KernelPlugin


def import_file(path: Path) -> ModuleType:
    """Run a Python file as a module. As in a script, it can import the files beside it."""
    path = path.resolve()
    name = path.stem
    if getattr(sys.modules.get(name), "__file__", None) == str(path):
        return sys.modules[name]
    while name in sys.modules or name in sys.stdlib_module_names:  # a user's `math.py`, say
        name = f"_{name}"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    try:
        loader.exec_module(module)
    except Exception as error:
        del sys.modules[name]
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        line = lines[-1] if lines else getattr(error, "lineno", None)
        place = f"{path}:{line}" if line else path
        raise ConfigurationError(f"{place}: {type(error).__name__}: {error}") from error
    return module


def plugin_from_file(path: Path) -> KernelPlugin:
    return KernelPlugin.of(import_file(path), path.stem)
