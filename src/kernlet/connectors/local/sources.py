"""What a model's name means: a GGUF file, a folder of safetensors, or a repository on the hub."""

import os
import re
from pathlib import Path

import msgspec

from kernlet.errors import ConfigurationError

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(\S+))?", re.ASCII)


class OnDisk(msgspec.Struct, frozen=True, tag=True):
    path: str


class OnHub(msgspec.Struct, frozen=True, tag=True):
    """`variant` is a GGUF file of the repository, or a quantisation such as Q4_K_M."""

    repository: str
    variant: str | None = None


Source = OnDisk | OnHub


def locate(model: str | os.PathLike[str]) -> Source:
    """Read `path`, `owner/repository` or `owner/repository:variant`. A path that exists wins."""
    name = os.fspath(model)
    path = os.path.expanduser(name)
    if os.path.exists(path):
        return OnDisk(str(Path(path).absolute()))
    named = _HUB_NAME.fullmatch(name) if isinstance(model, str) else None
    if named is None or named[1].endswith(".gguf"):
        raise ConfigurationError(
            f"There is no model at '{name}'. Give the path of a GGUF file, or a name on the "
            "Hugging Face hub as owner/repository or owner/repository:quantisation."
        )
    return OnHub(named[1], named[2])
