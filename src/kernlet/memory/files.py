"""Text and Markdown files as records."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from kernlet.documents import read_text
from kernlet.errors import DocumentError, import_extra
from kernlet.memory.records import Record, digest

MARKDOWN = (".md", ".markdown", ".mdx")
TEXT = (*MARKDOWN, ".txt", ".rst")

_HEADING = re.compile(r"#{1,6} .*")
_WINDOW = 100_000

Pieces = list[tuple[int, str]]
"""Parts of a text, each with its offset."""


def source_of(path: Path) -> str:
    """A file's name in a collection, which is the same from any working folder."""
    return path.resolve().as_posix()


def files_under(path: Path) -> Iterator[Path]:
    """A file itself, or the text files at any depth of a folder. Hidden ones are passed over."""
    if not path.is_dir():
        yield path
        return
    try:
        entries = sorted(entry for entry in path.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise DocumentError(f"{error.strerror}.", path=str(path)) from None
    for entry in entries:
        if (not entry.is_symlink()) if entry.is_dir() else entry.suffix.lower() in TEXT:
            yield from files_under(entry)


def chunks_of(path: Path, size: int) -> list[Record]:
    """Cut at the largest boundary that fits: a heading, a paragraph, a sentence or a word.

    An id follows from the chunk's text, so an edit elsewhere in the file does not change it.
    """
    splitters = import_extra("semantic_text_splitter", "memory")
    text, source = read_text(path), source_of(path)
    if text.startswith(("%PDF-", "{\\rtf")):  # these can be valid UTF-8, but are not prose
        raise DocumentError("Only plain text and Markdown can be added.", path=str(path))
    is_markdown = path.suffix.lower() in MARKDOWN
    splitter = (splitters.MarkdownSplitter if is_markdown else splitters.TextSplitter)(size)
    chunks, seen, line, counted = [], Counter[str](), 1, 0
    for offset, chunk in _with_headings(text, list(_pieces(text, splitter.chunk_indices, size))):
        line, counted = line + text.count("\n", counted, offset), offset
        seen[chunk] += 1
        if chunk.strip():
            id = digest(source, chunk, seen[chunk])
            chunks.append(Record(chunk, id, {"source": source, "line": line}))
    return chunks


def _pieces(text: str, split: Callable[[str], Pieces], size: int) -> Iterator[tuple[int, str]]:
    """The splitter's time grows with the square of a text's length, so it is given windows."""
    start, width = 0, max(_WINDOW, 8 * size)
    while start < len(text):
        pieces, step = split(text[start : start + width]), width
        if start + width < len(text) and pieces and pieces[-1][0]:
            step = pieces.pop()[0]  # the window may have cut it, so the next begins with it
        yield from ((start + offset, piece) for offset, piece in pieces)
        start += step


def _with_headings(text: str, pieces: Pieces) -> Iterator[tuple[int, str]]:
    """A heading on its own would match well and say nothing, so it joins the piece after it."""
    start = None
    for number, (offset, piece) in enumerate(pieces, 1):
        is_heading = all(_HEADING.fullmatch(line) for line in piece.split("\n") if line.strip())
        if is_heading and start is None and number < len(pieces):
            start = offset
        else:
            begin, start = offset if start is None else start, None
            yield begin, text[begin : offset + len(piece)]
