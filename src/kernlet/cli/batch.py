"""Runs a function on every row of a JSONL file."""

import asyncio
import contextlib
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from kernlet import ArgumentError, Kernel, KernelArguments, KernelFunction
from kernlet.cli import options, terminal
from kernlet.contents import to_text


async def run_batch(
    kernel: Kernel,
    function: KernelFunction,
    shared: Mapping[str, Any],
    path: Path,
    concurrency: int,
) -> int:
    """Print a record for each row, in the file's order. Returns how many failed."""
    # Lines stay bytes, so that one in another encoding fails alone.
    lines = (await asyncio.to_thread(path.read_bytes)).removeprefix(b"\xef\xbb\xbf").splitlines()
    rows = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    waiting = enumerate(rows)
    finished: dict[int, dict[str, Any]] = {}
    printed = failed = 0

    async def work() -> None:
        nonlocal printed, failed
        for index, (number, line) in waiting:
            finished[index] = record = {"line": number} | await _run_row(
                kernel, function, shared, line
            )
            failed += "error" in record
            while printed in finished:
                terminal.clear_line()
                print(to_text(finished.pop(printed)), file=records, flush=True)
                printed += 1
            progress.update(1)

    records = sys.stdout
    with terminal.progress("Rows", len(rows)) as progress:
        try:
            with contextlib.redirect_stdout(sys.stderr):  # functions may print
                await asyncio.gather(*(work() for _ in range(concurrency)))
        finally:  # after Ctrl-C, rows that were waiting for an earlier one are not lost
            for index in sorted(finished):
                print(to_text(finished[index]), file=records, flush=True)
    if failed:
        terminal.note(f"{failed} of {len(rows)} rows failed.", "red")
    return failed


async def _run_row(
    kernel: Kernel, function: KernelFunction, shared: Mapping[str, Any], line: bytes
) -> dict[str, Any]:
    try:
        try:
            row = msgspec.json.decode(line, type=dict[str, Any])
        except ValueError as error:
            raise ArgumentError(f"The line is not a JSON object in UTF-8: {error}") from None
        arguments = KernelArguments(shared)
        arguments.assign(row)
        return terminal.as_json(
            await kernel.invoke(function, arguments, settings=options.NEVER_PAUSE)
        )
    except Exception as error:
        return {"error": terminal.explain(error)}
