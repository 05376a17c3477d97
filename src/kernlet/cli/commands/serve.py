"""`kernlet serve`."""

from typing import Any

import click

from kernlet.cli import terminal
from kernlet.cli.apps import TARGET, load_kernel
from kernlet.cli.listening import given, listen, listening_options


@click.command()
@click.argument("target", metavar=TARGET)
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
