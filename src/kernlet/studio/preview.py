"""The request that a prompt would make. It takes a run's own path, and no function runs."""

import contextlib
import dataclasses
import re
import secrets
from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from kernlet import (
    DocumentError,
    FunctionResult,
    Image,
    Kernel,
    KernelError,
    Message,
    PromptExecutionSettings,
    PromptTemplateConfig,
    TemplateError,
)
from kernlet.contents import to_text
from kernlet.filters import Invocation, ModelRequest, Next, Rendering
from kernlet.prompts.function import PromptFunction
from kernlet.schema.structure import Json
from kernlet.services import ChatRequest, Reply
from kernlet.studio.drafts import Draft, placed, problems_of, read_fields
from kernlet.studio.notices import collect_notices
from kernlet.templates import RenderedPrompt, Segment
from kernlet.templates.markup import read_sections
from kernlet.tokens import estimate_request


async def preview(kernel: Kernel, draft: Draft, values: Json, model: str | None) -> Json:
    """All that the editor shows of a draft. What is wrong with it is part of the answer."""
    shown: Json = {"files": None, "fields": None, "schema": None, "request": None, "problems": []}
    texts, rehearsal = draft.files, _Rehearsal(kernel)
    try:
        shown["files"] = texts = draft.texts()
        shown["fields"], shown["problems"] = read_fields(texts), problems_of(texts)
        function = PromptFunction(draft.config())
        shown["schema"] = function.signature.schema
        shown["request"] = await rehearsal.run(function, values, model)
    except KernelError as error:
        problem = placed(
            error if isinstance(error, DocumentError) else DocumentError(str(error)), texts
        )
        if rehearsal.has_calls:
            caveat = "A run may differ, since the preview runs no function."
            problem["message"] = f"{problem['message'].removesuffix('.')}. {caveat}"
        # The check and the rendering may both find one fault, in different words.
        same = itemgetter("file", "line", "column") if problem["line"] else itemgetter("message")
        if same(problem) not in map(same, shown["problems"]):
            shown["problems"].append(problem)
    return shown


class _NoModel:
    """Lets a prompt be previewed on a kernel that has no service."""

    model_id = "none"

    async def complete(self, request: ChatRequest, emit: object = None) -> Reply:
        return Reply(Message("assistant"))


class _Rehearsal:
    """A kernel whose filters stand in for every function and for the model."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = Kernel(filters=[self._call, self._render, self._ask])
        self._kernel.plugins, self._kernel.services = kernel.plugins, kernel.services.copy()
        self._kernel.add_service(_NoModel())
        self._estimator = kernel.token_estimator
        self._mark = secrets.token_hex(16)
        self._kinds: dict[str, str] = {}
        self._prompt: PromptFunction | None = None
        self._request = ChatRequest([])

    @property
    def has_calls(self) -> bool:
        return "call" in self._kinds.values()

    async def run(self, function: PromptFunction, values: Json, model: str | None) -> Json:
        needed = [p.name for p in function.signature.parameters if p.required]
        missing = {name: f"‹{name}›" for name in needed if name not in values}
        self._kinds |= dict.fromkeys(missing.values(), "missing")
        self._prompt = PromptFunction(_untyped(function.config, missing))
        settings = PromptExecutionSettings(service_id=model)
        with collect_notices() as notices, contextlib.suppress(_Seen):
            await self._kernel.invoke(self._prompt, values | missing, settings=settings)
        request = self._request
        plain = [Message(m.role, tuple(map(self._unmarked, m.parts))) for m in request.messages]
        return {
            "messages": [
                {"role": m.role, "pieces": [p for part in m.parts for p in self._pieces(part)]}
                for m in request.messages
            ],
            "functions": list(request.tools.by_name),
            "tokens": estimate_request(plain, request.tools, self._estimator),
            "warnings": notices,
        }

    async def _call(self, context: Invocation, next: Next) -> None:
        function = context.function
        if function is self._prompt:
            await next(context)
            return
        given = {p.name: context.arguments.get(p.name) for p in function.signature.parameters}
        said = ", ".join(f"{k}: {to_text(v)[:40]}" for k, v in given.items() if v is not None)
        stand_in = f"‹{function.qualified_name}({said})›"
        self._kinds[stand_in] = "call"
        is_list = function.output_schema.get("type") == "array"
        context.result = FunctionResult([stand_in] if is_list else stand_in)

    async def _render(self, context: Rendering, next: Next) -> None:
        assert self._prompt is not None
        try:
            rendered = await self._prompt.template.render(self._kernel, context.arguments)
            context.messages = rendered.messages  # only these can say where markup is wrong
        except TemplateError as error:
            raise self._prompt.config.locate(error) from None
        context.messages = RenderedPrompt(self._marked(rendered.segments)).messages

    async def _ask(self, context: ModelRequest, next: Next) -> None:
        self._request = context.request
        raise _Seen

    def _marked(self, segments: Sequence[Segment]) -> list[Segment]:
        """With a mark on both sides of each value that ends up in a message's text."""
        marked = list(segments)
        for section in read_sections(segments):
            for index in section.content:
                if isinstance(index, int) and isinstance(value := segments[index], str) and value:
                    marked[index] = f"\0{self._mark}{value}\0{self._mark}"
        return marked

    def _unmarked(self, part: Any) -> Any:
        return part.replace(f"\0{self._mark}", "") if isinstance(part, str) else part

    def _pieces(self, part: Any) -> list[Json]:
        if isinstance(part, Image):
            return [{"kind": "image", "text": re.sub(r"(;base64,).*", r"\1…", part.url)}]
        return [
            {"kind": self._kinds.get(text, "value") if number % 2 else "authored", "text": text}
            for number, text in enumerate(to_text(part).split(f"\0{self._mark}"))
            if text
        ]


class _Seen(Exception):
    """Ends a rehearsal at the point where a model would be asked."""


def _untyped(config: PromptTemplateConfig, names: Json) -> PromptTemplateConfig:
    """Without the schemas of these variables, so that they can take a placeholder."""
    variables = [
        dataclasses.replace(variable, json_schema=None) if variable.name in names else variable
        for variable in config.input_variables
    ]
    return dataclasses.replace(config, input_variables=variables)
