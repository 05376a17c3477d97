"""The options that commands share, and the kernel that they describe."""

from collections.abc import Iterable

import click

from kernlet import ConfigurationError, Kernel
from kernlet.cli.approvals import ask_approval
from kernlet.cli.sources import BUILT_IN, load_plugin
from kernlet.cli.terminal import note

model_option = click.option(
    "--model",
    "-m",
    envvar="KERNLET_MODEL",
    metavar="PROVIDER:MODEL",
    help="Such as openai:gpt-4o. Defaults to $KERNLET_MODEL, then to a small embedded model.",
)
plugin_option = click.option(
    "--plugin",
    "-p",
    "plugins",
    multiple=True,
    metavar="[NAME=]SOURCE[,OPTION=VALUE]...",
    help="A folder of prompts, a Python file, the path or URL of an OpenAPI document or manifest, "
    f"mcp:COMMAND, mcp:URL, or one of {', '.join(BUILT_IN)}. May be repeated.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the answer, calls and usage as JSON."
)
system_option = click.option("--system", "-s", help="Instructions for the model.")


def kernel_with(plugins: Iterable[str]) -> Kernel:
    return Kernel(plugins=map(load_plugin, dict.fromkeys(plugins)), approver=ask_approval)


def add_model(kernel: Kernel, model: str | None) -> Kernel:
    try:
        kernel.add_service(model or "local:")
    except ConfigurationError as error:
        if model:
            raise
        raise ConfigurationError(
            f"No --model was given, so the embedded one is used. {error}"
        ) from None
    if not model:
        note("Using a tiny demonstration model. For a better one: --model openai:gpt-4o")
    return kernel
