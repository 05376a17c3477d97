"""The options that name a store and an embedder, and the memory that they describe."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import click

from kernlet import NotFoundError, run_sync
from kernlet.errors import suggest

if TYPE_CHECKING:
    from kernlet.memory import Memory

store_option = click.option(
    "--store",
    envvar="KERNLET_STORE",
    default="kernlet.db",
    metavar="PATH|URL",
    help="A SQLite file or a postgresql:// URL. Defaults to $KERNLET_STORE, then to kernlet.db.",
)
embedder_option = click.option(
    "--embedder",
    envvar="KERNLET_EMBEDDER",
    metavar="PROVIDER:MODEL",
    help="Defaults to $KERNLET_EMBEDDER, then to an embedded model.",
)


def open_memory(store: str, collection: str, embedder: str | None, new: bool = False) -> Memory:
    """Unless it may be `new`, a slip in a name is an error rather than an empty collection."""
    from kernlet.memory import Memory

    opened = Memory(store, collection, embedder=embedder)
    if not new:
        there = "://" in store or os.path.exists(os.path.expanduser(store))
        known = run_sync(opened.collections()) if there else {}
        if collection not in known:
            hint = suggest(collection, known) or " Fill it with `kernlet memory add`."
            raise NotFoundError(f"The store has no collection '{collection}'.{hint}")
    return opened
