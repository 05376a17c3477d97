"""Servers on loopback, and small documents that describe them."""

import contextlib
import os
import socket
import threading

import uvicorn

from tests.support.provider import Provider, whole

STRING = {"type": "string"}
STRINGS = {"type": "array", "items": STRING}


class Api(Provider):
    """Also keeps each request's method and target as they were on the wire."""

    def __init__(self):
        self.lines = []
        super().__init__()
        self.default = whole({})

    async def _handle(self, request):
        self.lines.append(f"{request.method} {request.raw_path}")
        return await super()._handle(request)


@contextlib.contextmanager
def serving(app):
    """An ASGI application's origin. The socket listens before the server starts, so none waits."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        config = uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            yield origin
        finally:
            server.should_exit = True
            thread.join()


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def document(path="/x", method="get", *parameters, body=None, schemas=None, top=None, **operation):
    """One operation, named `op`. `body` is a JSON schema, or a media type and a schema."""
    if body is not None:
        media_type, schema = body if isinstance(body, tuple) else ("application/json", body)
        operation["requestBody"] = {"required": True, "content": {media_type: {"schema": schema}}}
    return {
        "openapi": "3.0.3",
        "info": {"title": "api"},
        "paths": {path: {method: {"operationId": "op", "parameters": [*parameters], **operation}}},
        "components": {"schemas": schemas or {}},
        **(top or {}),
    }


def parameter(name, location="query", schema=STRING, **more):
    return {"name": name, "in": location, "schema": schema, **more}


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}
