"""`kernlet memory`."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kernlet import DocumentError, run_sync
from kernlet.cli.stores import embedder_option, open_memory, store_option
from kernlet.cli.terminal import note, progress, write
from kernlet.contents import to_text

if TYPE_CHECKING:
    from kernlet.memory import Memory

_paths = click.argument("paths", nargs=-1, required=True, type=Path, metavar="FILE...")


def _collection_options(command: Callable[..., None]) -> Callable[..., None]:
    named = click.option(
        "--collection", "-c", default="default", show_default=True, help="Its name in the store."
    )
    return store_option(named(embedder_option(command)))


@click.group()
def memory() -> None:
    """Keep documents, and search them by meaning."""


@memory.command()
@_paths
@_collection_options
@click.option(
    "--chunk-size", type=click.IntRange(20), default=800, show_default=True, help="In characters."
)
def add(paths: tuple[Path, ...], chunk_size: int, **place: Any) -> None:
    """Add text and Markdown files, or folders of them. A second run replaces what changed."""
    from kernlet.memory.files import files_under

    files = list(dict.fromkeys(file for path in paths for file in files_under(path)))
    if not files:
        raise click.ClickException("There are no text or Markdown files there.")
    opened, failures = open_memory(**place, new=True), 0
    for number, file in enumerate(files, 1):
        counter = f"[{number}/{len(files)}]"
        try:
            with _bar(counter) as advance:
                made = run_sync(opened.add_file(file, chunk_size=chunk_size, progress=advance))
        except DocumentError as error:
            failures += 1
            note(f"{counter} Error: {error}", "red", limit=2000)
        else:
            counts = f"{made.written} written, {made.unchanged} unchanged, {made.removed} removed"
            note(f"{counter} {file}: {counts}{'' if made.ids else '. It is empty.'}", limit=2000)
    sys.exit(1 if failures else 0)


@memory.command()
@click.argument("query", nargs=-1, required=True)
@_collection_options
@click.option(
    "--limit", "-n", type=click.IntRange(1), default=5, show_default=True, help="Matches to print."
)
@click.option(
    "--min-score", type=click.FloatRange(-1, 1), help="Leave out matches that score less."
)
@click.option("--hybrid/--no-hybrid", default=True, help="Count keywords too, as is the default.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each match.")
def search(
    query: tuple[str, ...],
    limit: int,
    min_score: float | None,
    hybrid: bool,
    as_json: bool,
    **place: Any,
) -> None:
    """Print the best matches, with their scores and sources."""
    opened, text = open_memory(**place), " ".join(query)
    matches = run_sync(opened.search(text, limit=limit, min_score=min_score, hybrid=hybrid))
    for match in matches:
        source = ":".join(str(match.metadata[k]) for k in ("source", "line") if k in match.metadata)
        shown = f"{match.score:.3f}  {source or match.id}\n{match.text}\n"
        write(f"{to_text(match) if as_json else shown}\n")
    if not matches:
        note("Nothing matches.")


@memory.command("list")
@_collection_options
def list_sources(**place: Any) -> None:
    """Print each file in the collection, with its number of chunks."""
    for source, count in sorted(_sources(open_memory(**place)).items()):
        write(f"{count}\t{source}\n")


@memory.command()
@_paths
@_collection_options
def remove(paths: tuple[Path, ...], **place: Any) -> None:
    """Take files out of the collection, or all in a folder. They need not exist any more."""
    from kernlet.memory.files import source_of

    opened, failures = open_memory(**place), 0
    known = _sources(opened)
    for path in paths:
        source = source_of(path)
        inside = f"{source.rstrip('/')}/"
        if found := [each for each in known if each == source or each.startswith(inside)]:
            note(f"{path}: {run_sync(opened.remove(where={'source': found}))} removed")
        else:
            failures += 1
            note(f"Error: {path} is not in the collection. See `kernlet memory list`.", "red")
    sys.exit(1 if failures else 0)


def _sources(opened: Memory) -> Counter[str]:
    records = run_sync(opened.list())
    return Counter(str(record.metadata.get("source", "(no file)")) for record in records)


@contextlib.contextmanager
def _bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """A bar that appears once its total is known."""
    bar: Any = None
    with contextlib.ExitStack() as stack:

        def advance(done: int, total: int) -> None:
            nonlocal bar
            bar = bar or stack.enter_context(progress(label, total))
            bar.update(done - bar.pos)

        yield advance
