"""Asks the person at the terminal whether a call may run."""

import sys
import threading

import click

from kernlet import Decision, FunctionCall
from kernlet.cli.terminal import describe, printable

_asking = threading.Lock()  # parallel calls ask one at a time


NO_ANSWER = Decision.refuse("Nobody was there to approve it.")


def ask_approval(call: FunctionCall, context: object = None) -> Decision:
    return confirm(f"Run {describe(call)}? [y/N, or a reason to refuse] ")


def confirm(question: str) -> Decision:
    """Only "y" or "yes" approves. Any other words are the reason for a refusal."""
    with _asking:
        click.secho(printable(question.replace("\n", " ")), err=True, fg="yellow", nl=False)
        line = sys.stdin.readline() if sys.stdin else ""
        if not line or not sys.stdin.isatty():
            click.echo(line.strip() or "No answer.", err=True)
    if not line:
        return NO_ANSWER
    answer = line.strip()
    if answer.lower() in ("y", "yes"):
        return Decision.approve()
    return Decision.refuse("" if answer.lower() in ("n", "no") else answer)
