"""`kernlet run`."""

import json
import sys
import warnings
from pathlib import Path
from typing import Any

import click
import msgspec

from kernlet import Image, Kernel, KernelFunction, Message, run_sync
from kernlet.cli import options, terminal
from kernlet.cli.assignments import assignment
from kernlet.contents import to_text
from kernlet.contents.arguments import match_name
from kernlet.errors import suggest
from kernlet.filters import Invocation, Next
from kernlet.services import ChatRequest, Reply


@click.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.argument("assignments", nargs=-1, metavar="[NAME=TEXT | NAME:=JSON]...")
@options.plugin_option
@options.model_option
@options.json_option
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
    plugins: tuple[str, ...],
    model: str | None,
    as_json: bool,
    dry_run: bool,
    batch: Path | None,
    concurrency: int,
) -> None:
    """Run a prompt file.

    PATH is a YAML prompt or a folder with a skprompt.txt. Piped text is the variable `input`.
    """
    if dry_run and batch:
        raise click.UsageError("--dry-run shows one run, so it cannot go with --batch.")
    function, kernel = KernelFunction.from_path(path), options.kernel_with(plugins)
    kernel.add_filter(_never_pause)
    variables = dict(map(assignment, assignments))
    names = [parameter.name for parameter in function.signature.parameters]
    for name in variables:
        if not plugins and match_name(name, names) is None:  # a plugin's function might read it
            terminal.note(
                f"Warning: the prompt has no variable '{name}'.{suggest(name, names)}", "yellow"
            )
    wanted = not batch and match_name("input", variables) is None
    if wanted and (plugins or match_name("input", names)) and (piped := terminal.piped_text()):
        variables["input"] = piped
    if dry_run:
        _show_request(kernel, function, variables, model, as_json)
        return
    options.add_model(kernel, model)
    if batch:
        from kernlet.cli.batch import run_batch

        kernel.approver = None  # nobody is watching, so such a row fails
        sys.exit(bool(run_sync(run_batch(kernel, function, variables, batch, concurrency))))
    result = terminal.show(kernel.invoke_stream(function, variables), answer=not as_json)
    if as_json:
        print(to_text(terminal.as_json(result)))


async def _never_pause(context: Invocation, next: Next) -> None:
    """The command cannot resume a run, so calls that need approval go to the approver."""
    context.nested = True
    await next(context)


class _Recorder:
    """Stands in for the model. A prompt that the template calls is answered with a placeholder."""

    def __init__(self, model_id: str) -> None:
        self.model_id = model_id
        self.request = ChatRequest([])

    async def complete(self, request: ChatRequest, emit: object = None) -> Reply:
        self.request = request
        return Reply(Message.of("assistant", "[a model's answer]"))


def _show_request(
    kernel: Kernel,
    function: KernelFunction,
    variables: dict[str, Any],
    model: str | None,
    as_json: bool,
) -> None:
    recorder = _Recorder((model or "").partition(":")[2])
    kernel.add_service(recorder)
    # The stand-in never calls a function, which is no fault of the prompt's.
    warnings.filterwarnings("ignore", ".*did not make the call that was required")
    run_sync(kernel.invoke(function, variables))
    request = recorder.request
    settings = {k: v for k, v in msgspec.structs.asdict(request.settings).items() if v is not None}
    if settings.pop("function_call_behavior", None):
        settings |= {
            "function_choice": request.tool_choice,
            "functions": list(request.tools.by_name),
        }
    if as_json:
        print(to_text({"messages": request.messages, "settings": settings}))
        return
    for message in request.messages:
        click.secho(f"[{message.role}]", bold=True)
        for part in message.parts:
            terminal.write(f"{part!r}\n" if isinstance(part, Image) else f"{part}\n")
    click.secho("[settings]", bold=True)
    for key, value in json.loads(to_text(settings)).items():
        print(f"{key}: {json.dumps(value, ensure_ascii=False)}")
