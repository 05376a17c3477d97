"""`PromptTemplate`, and what it renders to."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from kernlet.contents import KernelArguments, Message
from kernlet.contents.arguments import match_name
from kernlet.errors import ConfigurationError, TemplateError
from kernlet.templates.languages import FunctionUse, Rendition, TemplateHost, Variable, compiler_for
from kernlet.templates.layouts import Layouts, to_messages
from kernlet.templates.markup import MarkupError
from kernlet.templates.segments import Authored, Segment, as_text, retyped


class RenderedPrompt:
    """`str()` is the prompt's text, and `messages` the chat. Never parse the text again."""

    def __init__(
        self, segments: Sequence[Segment], layouts: Layouts | None = None, source: str = ""
    ) -> None:
        self.segments, self._layouts, self._source = segments, layouts, source

    @property
    def messages(self) -> list[Message]:
        try:
            return to_messages(self.segments, self._layouts)
        except MarkupError as error:
            # Markup is read after rendering, so its place is known only if the tag is unique.
            if self._source.count(error.tag) != 1:
                raise TemplateError(error.problem) from None
            offset = self._source.index(error.tag)
            raise TemplateError.at(self._source, offset, error.problem) from None

    def __str__(self) -> str:
        return "".join([s if isinstance(s, str) else as_text(s) for s in self.segments])


class PromptTemplate:
    """A template, parsed once.

    Args:
        format: `semantic-kernel`, `handlebars`, `jinja2`, `liquid`, or a registered name.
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
        for name, partial in (partials or {}).items():
            if not isinstance(partial, str):
                raise ConfigurationError(
                    f"The partial '{name}' must be text, not a {type(partial).__name__}."
                )
        self.source, self.format = source, format
        self.optional = optional
        trusted = allow_dangerously_set_content
        self._trusted = (trusted,) if isinstance(trusted, str) else trusted
        # A trusted value is part of a layout, which then would keep it, and seldom come again.
        self._layouts: Layouts | None = None if trusted else {}
        self._compiled = compiler_for(format)(source, partials or {})

    @property
    def variables(self) -> Sequence[Variable]:
        return self._compiled.variables

    @property
    def calls(self) -> Sequence[FunctionUse]:
        """The kernel functions that it calls, as far as that can be known before it runs."""
        return getattr(self._compiled, "calls", ())

    async def render(
        self, kernel: TemplateHost, arguments: Mapping[str, Any] | str | None = None
    ) -> RenderedPrompt:
        variables = dict(arguments) if isinstance(arguments, dict) else KernelArguments(arguments)
        rendition = Rendition(kernel, variables, self.optional)
        if not isinstance(self._trusted, bool):
            for name in self._trusted:
                if key := match_name(name, variables):
                    variables[key] = retyped(variables[key], Authored)
                    rendition.holds_markup = True
        segments = await self._compiled.render(rendition)
        if self._trusted is True:
            segments = [Authored(s) if isinstance(s, str) else s for s in segments]
        return RenderedPrompt(segments, self._layouts, self.source)

    def __repr__(self) -> str:
        return f"PromptTemplate({self.source[:40]!r}, format={self.format!r})"
