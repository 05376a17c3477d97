"""`kernlet run`."""

import sys
from pathlib import Path

import click

from kernlet import KernelFunction, run_sync
from kernlet.cli import options, terminal
from kernlet.cli.approvals import UNASKED, ask_approval, ask_for_default_model
from kernlet.cli.assignments import assignment
from kernlet.contents import to_text
from kernlet.contents.arguments import match_name
from kernlet.errors import suggest


@click.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.argument("assignments", nargs=-1, metavar="[NAME=TEXT | NAME:=JSON]...")
@options.kernel_option
@options.plugin_option
@options.model_option
@options.json_option
@options.env_option
@options.root_option
@click.option("--dry-run", is_flag=True, help="Print the messages and settings, and ask no model.")
@click.option(
    "--batch",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Run once for each line of a JSONL file of variables, and print JSONL in the same order.",
)
@click.option(
    "--concurrency",
    type=click.IntRange(1, 1000),
    default=8,
    show_default=True,
    help="Rows of a batch that run at once.",
)
def run(
    path: Path,
    assignments: tuple[str, ...],
    target: str | None,
    plugins: tuple[str, ...],
    model: str | None,
    as_json: bool,
    env: dict[str, str],
    root: str | None,
    dry_run: bool,
    batch: Path | None,
    concurrency: int,
) -> None:
    """Run a prompt file.

    PATH is a YAML prompt, a Prompty file or a folder with a skprompt.txt.
    Piped text is the variable `input`.
    """
    if dry_run and batch:
        raise click.UsageError("--dry-run shows one run, so it cannot go with --batch.")
    function = KernelFunction.from_path(path, env=env, root=root)
    kernel = options.kernel_with(plugins, target)
    variables = dict(map(assignment, assignments))
    names = [parameter.name for parameter in function.signature.parameters]
    has_functions = bool(kernel.plugins.functions)  # any of which might read any variable
    for name in variables:
        if not has_functions and match_name(name, names) is None:
            terminal.note(
                f"Warning: the prompt has no variable '{name}'.{suggest(name, names)}", "yellow"
            )
    wanted = not batch and match_name("input", variables) is None
    if (
        wanted
        and (has_functions or match_name("input", names))
        and (piped := terminal.piped_text())
    ):
        variables["input"] = piped
    if dry_run:
        from kernlet.cli.dry_runs import request_of, show_request

        show_request(request_of(kernel, function, variables, model), as_json)
        return
    options.add_model(kernel, model)
    if batch:
        from kernlet.cli.batch import run_batch

        if kernel.approver is ask_for_default_model and has_functions:
            terminal.note(UNASKED)
        # Nobody is watching, so a row that needs approval fails.
        if kernel.approver in (ask_approval, ask_for_default_model):
            kernel.approver = None
        sys.exit(bool(run_sync(run_batch(kernel, function, variables, batch, concurrency))))
    result = terminal.show(
        kernel.invoke_stream(function, variables, settings=options.NEVER_PAUSE), answer=not as_json
    )
    if as_json:
        print(to_text(terminal.as_json(result)))
