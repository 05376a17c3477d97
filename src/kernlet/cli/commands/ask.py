"""`kernlet ask`."""

import click

from kernlet import ChatHistory
from kernlet.cli import options, terminal, turns
from kernlet.contents import to_text


@click.command()
@click.argument("question", nargs=-1)
@options.kernel_option
@options.plugin_option
@options.model_option
@options.system_option
@options.json_option
def ask(
    question: tuple[str, ...],
    target: str | None,
    plugins: tuple[str, ...],
    model: str | None,
    system: str | None,
    as_json: bool,
) -> None:
    """Ask one question. Piped text is added to it.

    The model may call the plugins' functions. The answer goes to standard output, and calls to
    standard error.
    """
    kernel = options.kernel_with(plugins, target)
    text = "\n\n".join(filter(str.strip, (" ".join(question), terminal.piped_text())))
    if not text:
        raise click.UsageError("Give a question, as an argument or on standard input.")
    options.add_model(kernel, model)
    history = ChatHistory(system)
    history.add_user_message(text)
    result = turns.converse(kernel, history, answer=not as_json)
    if as_json:
        print(to_text(terminal.as_json(result)))
