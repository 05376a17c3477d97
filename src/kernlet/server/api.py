"""The routes of `kernlet serve`."""

from kernlet import Decision, FunctionCall, Kernel
from kernlet.server.chat import ChatRoutes
from kernlet.server.functions import FunctionRoutes
from kernlet.server.hosting import Server
from kernlet.server.options import ServerOptions


def kernel_server(kernel: Kernel, options: ServerOptions | None = None) -> Server:
    """A server for the kernel as it is now. With no approver, guarded calls are refused."""
    kernel = kernel.copy()
    kernel.approver = kernel.approver or _refuse
    server = Server(options or ServerOptions())
    chat, functions = ChatRoutes(kernel, server.runs), FunctionRoutes(kernel, server.runs)
    server.router.add_get("/v1/models", chat.models)
    server.router.add_get("/v1/models/{name:.+}", chat.model)
    server.router.add_post("/v1/chat/completions", chat.complete)
    server.router.add_get("/openapi.json", functions.document)
    server.router.add_post("/functions/{plugin:[^/]+}/{name:[^/]+}", functions.call)
    return server


def _refuse(call: FunctionCall, context: object) -> Decision:
    return Decision.refuse("It needs approval, which nobody on this server can give.")
