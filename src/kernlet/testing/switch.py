"""Keeps a test from spending money."""

import contextlib
from collections.abc import Iterator

from kernlet.runtime.switches import RequestForbidden, bans

__all__ = ["RequestForbidden", "forbid_real_requests"]


@contextlib.contextmanager
def forbid_real_requests() -> Iterator[None]:
    """Inside this block, on any thread, a connector raises instead of sending a request."""
    bans.append(ban := object())
    try:
        yield
    finally:
        bans.remove(ban)
