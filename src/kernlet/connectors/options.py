"""Checks the options of services and plugins when they are given, not when they are first used."""

import math
import re
from collections.abc import Collection, Iterable, Mapping

from kernlet.errors import ConfigurationError, suggest

HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def check_names(owner: object, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            hint = suggest(name, known)
            raise ConfigurationError(f"{type(owner).__name__} has no option '{name}'.{hint}")


def one_of(name: str, value: object, known: Collection[str]) -> None:
    if value not in known:
        raise ConfigurationError(f"{name} cannot be {value!r}.{suggest(str(value), known)}")


def whole_number(name: str, value: object, least: int = 1) -> int:
    """The value of an option that counts something."""
    if type(value) is not int or value < least:
        raise ConfigurationError(f"{name} is a whole number from {least}, not {value!r}.")
    return value


def seconds(name: str, value: object) -> float:
    if not (isinstance(value, int | float) and 0 < value < math.inf):
        raise ConfigurationError(f"{name} is a number of seconds above 0, not {value!r}.")
    return value


def fits_header(text: str) -> bool:
    return text.isascii() and text.isprintable()


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """A copy. No error quotes a value, or a faulty name, which may be a whole line with its key."""
    if not isinstance(headers, Mapping):
        raise ConfigurationError(f"Headers are a mapping, not a {type(headers).__name__}.")
    for name, text in headers.items():
        if not (isinstance(name, str) and HEADER_NAME.fullmatch(name)):
            raise ConfigurationError("A header's name is one ASCII word, such as X-Api-Key.")
        if not (isinstance(text, str) and fits_header(text)):
            raise ConfigurationError(f"The header {name} takes only printable ASCII text.")
    return dict(headers)
