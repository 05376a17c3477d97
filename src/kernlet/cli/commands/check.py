"""`kernlet check`."""

import sys
from pathlib import Path

import click

from kernlet.cli import terminal


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def check(paths: tuple[Path, ...]) -> None:
    """Find mistakes in prompt files.

    Looks for syntax errors, undeclared variables and unknown keys in every prompt at or below each
    path, and prints them as file:line:column. No prompt is run.
    """
    from kernlet.prompts.checks import find_problems
    from kernlet.prompts.files import prompts_under

    prompts = [p for path in paths for p in (prompts_under(path) if path.is_dir() else [path])]
    if not prompts:
        raise click.ClickException("No prompts were found.")
    problems = [problem for prompt in prompts for problem in find_problems(prompt)]
    for problem in problems:
        terminal.write(" ".join(str(problem).splitlines()) + "\n")
    terminal.note(f"Prompts checked: {len(prompts)}. Problems: {len(problems)}.")
    sys.exit(bool(problems))
