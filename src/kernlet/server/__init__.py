"""A kernel over HTTP, and the safety layer that the studio shares."""

from kernlet.server.api import kernel_server
from kernlet.server.hosting import Server
from kernlet.server.options import ServerOptions

__all__ = ["Server", "ServerOptions", "kernel_server"]
