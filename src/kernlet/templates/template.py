"""`PromptTemplate`, and what it renders to."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from kernlet.contents import KernelArguments, Message
from kernlet.contents.arguments import match_name
from kernlet.errors import ConfigurationError
from kernlet.templates.languages import Rendition, TemplateHost, Variable, compiler_for
from kernlet.templates.markup import to_messages
from kernlet.templates.segments import Authored, Segment, as_text, trust


class RenderedPrompt:
    """`str()` is the prompt's text, and `messages` the chat. Never parse the text again."""

    def __init__(self, segments: Sequence[Segment]) -> None:
        self.segments = segments

    @property
    def messages(self) -> list[Message]:
        return to_messages(self.segments)

    def __str__(self) -> str:
        return "".join([s if isinstance(s, str) else as_text(s) for s in self.segments])


class PromptTemplate:
    """A template, parsed once.

    Args:
        partials: Templates by name, in a language that can include them.
        optional: Variables that may be missing, in a language that would refuse that.
        allow_dangerously_set_content: Variables whose values may hold markup. `True` is all of
            them, and the results of functions too.
    """

    def __init__(
        self,
        source: str,
        *,
        format: str = "semantic-kernel",
        partials: Mapping[str, str] | None = None,
        optional: Collection[str] = (),
        allow_dangerously_set_content: bool | Collection[str] = False,
    ) -> None:
        if not isinstance(source, str):
            raise ConfigurationError(f"A template is text, not a {type(source).__name__}.")
        self.source, self.format = source, format
        self.optional = optional
        self._trusted = allow_dangerously_set_content
        self._compiled = compiler_for(format)(source, partials or {})

    @property
    def variables(self) -> Sequence[Variable]:
        return self._compiled.variables

    async def render(
        self, kernel: TemplateHost, arguments: Mapping[str, Any] | str | None = None
    ) -> RenderedPrompt:
        variables = KernelArguments(arguments)
        if not isinstance(self._trusted, bool):
            for name in self._trusted:
                if key := match_name(name, variables):
                    variables[key] = trust(variables[key])
        segments = await self._compiled.render(Rendition(kernel, variables, self.optional))
        if self._trusted is True:
            segments = [Authored(s) if isinstance(s, str) else s for s in segments]
        return RenderedPrompt(segments)

    def __repr__(self) -> str:
        return f"PromptTemplate({self.source[:40]!r}, format={self.format!r})"
