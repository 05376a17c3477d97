"""A function that renders a prompt and asks a model."""

from __future__ import annotations

import functools
from typing import Any, Unpack

from kernlet.calling.loop import Conversation
from kernlet.contents import ChatHistory, FunctionResult, KernelArguments
from kernlet.contents.arguments import match_name
from kernlet.errors import ContentFilterError
from kernlet.filters import Invocation, Rendering
from kernlet.filters.chain import no_outcome
from kernlet.functions import FunctionOptions, KernelFunction, Parameter
from kernlet.functions.signature import Signature
from kernlet.settings import DEFAULT_SETTINGS, PromptExecutionSettings, SettingsLike
from kernlet.templates import PromptTemplate


class PromptFunction(KernelFunction):
    def __init__(
        self,
        template: PromptTemplate,
        name: str = "prompt",
        description: str = "",
        settings: PromptExecutionSettings = DEFAULT_SETTINGS,
        **options: Unpack[FunctionOptions],
    ) -> None:
        self.template, self._settings = template, settings
        parameters = [
            Parameter(v.name, required=v.required and not match_name(v.name, template.optional))
            for v in template.variables
        ]
        super().__init__(name, description, Signature(parameters, sees_all=True), **options)

    @classmethod
    def of(
        cls,
        template: str | PromptTemplate,
        name: str | None,
        description: str | None,
        format: str | None,
        settings: SettingsLike,
        **options: Unpack[FunctionOptions],
    ) -> PromptFunction:
        if not isinstance(template, PromptTemplate):
            template = PromptTemplate(template, format=format or "semantic-kernel")
        chosen = PromptExecutionSettings.of(settings)
        return cls(template, name or "prompt", description or "", chosen, **options)

    @property
    def output_schema(self) -> dict[str, Any]:
        return {"type": "string"}

    async def call(self, step: Invocation, values: dict[str, Any]) -> FunctionResult[Any]:
        kernel = step.kernel
        settings = self._settings.merged(step.settings)
        service = kernel.services.for_chat(settings)
        variables = KernelArguments({**step.arguments, **values})
        rendering = Rendering(kernel, self, variables, step.context)
        await kernel.filters.run(rendering, self._render)
        if rendering.result is not None:
            return rendering.result
        if rendering.messages is None:
            raise no_outcome("messages")
        result = await Conversation(
            kernel,
            service,
            ChatHistory(messages=rendering.messages),
            settings,
            output=step.output,
            emit=step.emit,
            variables=rendering.arguments,
            may_pause=not step.nested,
        ).run()
        # Only the value goes on from here, so nobody would see the finish reason.
        if step.nested and result.finish_reason in ("content_filter", "refusal"):
            raise ContentFilterError(
                f"{self.qualified_name} ended with '{result.finish_reason}': {result.text[:200]!r}"
            )
        return result

    async def _render(self, step: Rendering) -> None:
        step.messages = (await self.template.render(step.kernel, step.arguments)).messages


def inline_prompt(template: str | PromptTemplate) -> PromptFunction:
    """The function behind `invoke_prompt`. A short prompt is likely to come again."""
    if isinstance(template, PromptTemplate):
        return PromptFunction(template)
    return (_parsed if isinstance(template, str) and len(template) < 20_000 else _parse)(template)


def _parse(source: str) -> PromptFunction:
    return PromptFunction(PromptTemplate(source))


_parsed = functools.lru_cache(maxsize=128)(_parse)
