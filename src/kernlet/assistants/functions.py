"""Where an assistant meets the kernel's functions: it renders a prompt, and it can be called."""

from collections.abc import Awaitable, Callable
from typing import Any, Unpack

from kernlet import FunctionError, FunctionResult, Kernel, KernelArguments, KernelFunction, Message
from kernlet.filters import Invocation, Next, Rendering
from kernlet.functions import FunctionOptions, Parameter
from kernlet.functions.runs import Run
from kernlet.functions.signature import Signature
from kernlet.prompts.function import PromptFunction
from kernlet.schema.validation import SchemaType

Ask = Callable[[str, dict[str, Any]], Awaitable[FunctionResult[Any]]]


async def render(
    prompt: PromptFunction, kernel: Kernel, values: KernelArguments, context: Any
) -> list[Message]:
    """A prompt's messages, with its defaults, checks and filters. Plain text is the system's."""
    if not prompt.template.source.strip():
        return []
    rendered: list[Rendering] = []

    async def keep(step: Rendering, next: Next) -> None:
        await next(step)
        if step.function is prompt:
            rendered.append(step)
            step.result = FunctionResult("")  # so no model is asked

    kernel = kernel.copy()
    kernel.add_filter(keep, on=Rendering)
    with Run(context):
        bound = prompt.signature.bind(values, prompt.name)
        await prompt.call(Invocation(kernel, prompt, values, context=context), bound)
    messages = (rendered[0].messages or []) if rendered else []
    if [message.role for message in messages] == ["user"]:
        return [Message("system", messages[0].parts)] if messages[0].text.strip() else []
    return messages


class Delegate(KernelFunction):
    """Takes a `message`, and the variables of the assistant's instructions."""

    composite = True

    def __init__(
        self, prompt: PromptFunction, ask: Ask, **options: Unpack[FunctionOptions]
    ) -> None:
        text = SchemaType({"type": "string", "minLength": 1})
        message = Parameter(
            "message", text, "The request, with all that is needed to answer it.", True
        )
        others = [p for p in prompt.signature.parameters if p.name not in ("input", "message")]
        description = prompt.description or f"Ask the assistant {prompt.name}."
        super().__init__(prompt.name, description, Signature([message, *others]), **options)
        self._ask = ask

    @property
    def output_schema(self) -> dict[str, Any]:
        return {"type": "string"}

    async def call(self, step: Invocation, values: dict[str, Any]) -> FunctionResult[Any]:
        result = await self._ask(values["message"], values)
        if result.finish_reason not in ("stop", "filter"):  # only the text goes on
            raise FunctionError(f"{self.name} stopped with '{result.finish_reason}': {result.text}")
        return FunctionResult(result.text)
