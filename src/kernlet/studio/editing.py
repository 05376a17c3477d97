"""The routes that list, open, preview, save and create prompts."""

import asyncio
import hashlib
import os
from collections.abc import Callable
from typing import Literal

import msgspec
from aiohttp import web

from kernlet import Kernel, KernelError
from kernlet.prompts.files import CONFIG, TEMPLATE
from kernlet.schema.structure import Json
from kernlet.server.chat import model_names
from kernlet.server.rejections import Rejection
from kernlet.server.runs import Runs
from kernlet.server.safety import read_json
from kernlet.studio.drafts import YAML, Draft, Texts, read_fields, renamed
from kernlet.studio.folder import Folder
from kernlet.studio.library import Library
from kernlet.studio.preview import preview
from kernlet.studio.timeline import explain

_TEMPLATE = """\
<message role="system">You are a helpful assistant.</message>
<message role="user">{{$input}}</message>
"""
_BLANK = {
    "yaml": {
        YAML: "name: new\ntemplate: |\n"
        + "".join(f"  {line}\n" for line in _TEMPLATE.splitlines())
        + "input_variables:\n  - name: input\n"
    },
    "folder": {
        TEMPLATE: _TEMPLATE,
        CONFIG: '{\n  "input_variables": [\n    { "name": "input" }\n  ]\n}\n',
    },
}


class _Preview(msgspec.Struct, forbid_unknown_fields=True):
    draft: Draft
    values: Json = {}
    model: str | None = None


class _Save(msgspec.Struct, forbid_unknown_fields=True):
    draft: Draft
    version: str


class _Create(msgspec.Struct, forbid_unknown_fields=True):
    plugin: str
    name: str
    kind: Literal["yaml", "folder"] = "yaml"
    draft: Draft | None = None


class EditRoutes:
    def __init__(self, folder: Folder, library: Library, kernel: Kernel, runs: Runs) -> None:
        self._folder, self._library, self._kernel, self._runs = folder, library, kernel, runs

    async def overview(self, request: web.Request) -> web.Response:
        root = self._folder.root
        about = {
            "name": root.name,
            # Browsers keep drafts by origin, and one port may serve many folders in turn.
            "id": hashlib.sha256(os.fsencode(root)).hexdigest()[:16],
            "models": model_names(self._kernel),
        }
        return await _answer(lambda: about | {"plugins": self._library.listing()})

    async def open(self, request: web.Request) -> web.Response:
        return await _answer(lambda: _opened(*self._folder.read(request.query.get("path", ""))))

    async def preview(self, request: web.Request) -> web.Response:
        async with self._runs.admit():
            asked = await read_json(request, _Preview)
            return await _answer(
                lambda: asyncio.run(
                    preview(self._library.kernel(), asked.draft, asked.values, asked.model)
                )
            )

    async def save(self, request: web.Request) -> web.Response:
        asked = await read_json(request, _Save)

        def work() -> Json:
            files = asked.draft.texts()
            return _opened(files, self._folder.save(asked.draft.path, files, asked.version))

        return await _answer(work)

    async def create(self, request: web.Request) -> web.Response:
        asked = await read_json(request, _Create)

        def work() -> Json:
            texts = renamed(asked.draft.texts() if asked.draft else _BLANK[asked.kind], asked.name)
            is_copy = asked.draft is not None
            return {"path": self._folder.create(asked.plugin, asked.name, texts, is_copy)}

        return await _answer(work)


def _opened(files: Texts, version: str) -> Json:
    return {"files": files, "version": version, "fields": read_fields(files)}


async def _answer(work: Callable[[], Json]) -> web.Response:
    """In a thread, so that a slow disk or a long template does not hold up a stream."""
    try:
        return web.json_response(msgspec.to_builtins(await asyncio.to_thread(work)))
    except KernelError as error:
        raise Rejection(422, "invalid_prompt", explain(error)) from None
    except OSError as error:
        raise Rejection(422, "file_error", f"The file cannot be used: {error.strerror}.") from None
