"""`kernlet serve`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from kernlet.cli import terminal
from kernlet.cli.apps import load_kernel

if TYPE_CHECKING:
    from kernlet.server import Server

Command = Callable[..., None]


def listening_options(port: int) -> Callable[[Command], Command]:
    """The options of any command that listens. Their names are those of `ServerOptions`."""
    options = [
        click.option("--host", help="The address to listen on.  [default: 127.0.0.1]"),
        click.option(
            "--port",
            type=click.IntRange(0, 65535),
            default=port,
            show_default=True,
            help="0 takes any free port.",
        ),
        click.option(
            "--token",
            envvar="KERNLET_TOKEN",
            help="What clients must send. Defaults to $KERNLET_TOKEN, then to a new, printed one.",
        ),
        click.option(
            "--allow-host",
            "allowed_hosts",
            multiple=True,
            metavar="NAME",
            help="Another name by which clients may reach it. May be repeated.",
        ),
    ]

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def listen(server: Server, on_ready: Callable[[], None]) -> None:
    """Serve until interrupted. Clients are not told why a run failed, so the terminal is."""
    import asyncio
    import logging

    from kernlet.server.safety import is_loopback

    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    if not is_loopback(server.options.host):
        terminal.note("Warning: other machines can connect, and nothing is encrypted.", "yellow")
    asyncio.run(server.serve(on_ready))


@click.command()
@click.argument("target", metavar="APP.py:KERNEL")
@listening_options(port=8400)
@click.option("--max-runs", type=int, help="Runs at once.  [default: 1024]")
@click.option("--max-body", type=int, help="Bytes of a request's body.  [default: 8 MiB]")
@click.option("--run-timeout", type=float, help="Seconds that a run may take.  [default: 600]")
@click.option("--drain-timeout", type=float, help="Seconds to finish at shutdown.  [default: 30]")
def serve(target: str, **options: Any) -> None:
    """Serve a kernel as an OpenAI-compatible API.

    Its functions run on the server, and each also has a URL of its own, listed in /openapi.json.
    """
    from kernlet.server import ServerOptions, kernel_server

    chosen = ServerOptions(**given(options))
    server = kernel_server(load_kernel(target), chosen)

    def announce() -> None:
        if options["token"] is None:
            click.echo(f"Token:     {server.token}")
        click.echo(f"Functions: {server.url}/openapi.json")
        click.echo(f"Chat:      {server.url}/v1")

    _allow_open_files(2 * chosen.max_runs + 256)
    listen(server, announce)


def _allow_open_files(count: int) -> None:
    """A run has two sockets, and the usual soft limit is 1,024 files or fewer."""
    try:
        import resource
    except ImportError:  # Windows
        return
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < count:
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))
        except (ValueError, OSError):
            advice = "Lower --max-runs, or raise the limit with ulimit -n."
            terminal.note(f"Warning: {count} files may not be open at once. {advice}", "yellow")
