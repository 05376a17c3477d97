"""`kernlet chat`."""

import contextlib
import importlib
import sys

import click

from kernlet import AuthenticationError, ChatHistory, ServiceError
from kernlet.cli import options, terminal, turns


@click.command()
@options.plugin_option
@options.model_option
@options.system_option
def chat(plugins: tuple[str, ...], model: str | None, system: str | None) -> None:
    """Hold a conversation, a line at a time.

    Ctrl-C stops an answer, /clear starts afresh, and /exit or Ctrl-D leaves.
    """
    kernel = options.add_model(options.kernel_with(plugins), model)
    interactive = sys.stdin.isatty()
    if interactive:
        with contextlib.suppress(ImportError):  # gives `input` editing and recall
            importlib.import_module("readline")
        terminal.note("Ctrl-C stops an answer. /clear starts afresh. /exit leaves.")
    else:
        sys.stdin.reconfigure(encoding="utf-8-sig")  # type: ignore[union-attr]
    history = ChatHistory(system)
    while (line := _read(interactive)) != "/exit":
        if line == "/clear":
            history = ChatHistory(system)
        elif line:
            history.add_user_message(line)
            try:
                turns.converse(kernel, history)
            except (KeyboardInterrupt, ServiceError) as error:
                if not interactive or isinstance(error, AuthenticationError):
                    raise
                terminal.note(f"Error: {error}" if error.args else "Stopped.", "red", limit=2000)
                if history[-1].role == "user":  # unanswered, and perhaps the cause of the error
                    history = ChatHistory(messages=history[:-1])


def _read(interactive: bool) -> str:
    try:
        return input("> " if interactive else "").strip()
    except KeyboardInterrupt:
        if not interactive:
            raise
        print()
        return ""
    except EOFError:
        print(end="\n" * interactive)
        return "/exit"
