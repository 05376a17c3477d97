"""What a template language implements, and the table of them."""

import importlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from kernlet.contents import FunctionResult
from kernlet.errors import ConfigurationError, suggest
from kernlet.templates.segments import Segment


class TemplateFunction(Protocol):
    async def invoke_as_step(
        self,
        kernel: Any,
        variables: Mapping[str, Any],
        positional: Sequence[Any] = (),
        named: Mapping[str, Any] | None = None,
    ) -> FunctionResult[Any]: ...


class _Functions(Protocol):
    def find(self, name: str) -> TemplateFunction | None: ...
    def function(self, name: str) -> TemplateFunction: ...


class TemplateHost(Protocol):
    """A kernel, as templates see it."""

    @property
    def plugins(self) -> _Functions: ...


@dataclass(slots=True)
class Rendition:
    """One rendering's variables, and its way to the kernel's functions.

    `optional` names the variables that may be missing, in a language that would refuse that.
    """

    kernel: TemplateHost
    variables: Mapping[str, Any]
    optional: Collection[str] = ()

    def has_function(self, name: str) -> bool:
        return self.kernel.plugins.find(name) is not None

    async def call(
        self, name: str, positional: Sequence[Any] = (), named: Mapping[str, Any] | None = None
    ) -> Any:
        """The value of a kernel function, which sees the variables too."""
        function = self.kernel.plugins.function(name)
        return (await function.invoke_as_step(self.kernel, self.variables, positional, named)).value


@dataclass(frozen=True, slots=True)
class Variable:
    """A variable that a template reads, and the offset in the source where it first does."""

    name: str
    offset: int = 0
    required: bool = False


class CompiledTemplate(Protocol):
    @property
    def variables(self) -> Sequence[Variable]:
        """Those that the template reads, as far as that can be known before it runs."""

    async def render(self, rendition: Rendition) -> list[Segment]:
        """The author's text as `Authored`, and each value as `insert(value)`."""


Compiler = Callable[[str, Mapping[str, str]], CompiledTemplate]
"""From a source and its partials. It raises `TemplateError` for a syntax error."""

# A built-in language is the name of its module, so that it is imported when first used.
_formats: dict[str, Compiler | str] = {"semantic-kernel": "kernlet.templates.semantic_kernel"}


def register_template_format(name: str, compiler: Compiler) -> None:
    """Add a language, for `PromptTemplate(format=name)` and `template_format` in files."""
    if name.lower() in _formats:
        raise ConfigurationError(f"There is already a template format '{name}'.")
    _formats[name.lower()] = compiler


def compiler_for(name: str) -> Compiler:
    found = _formats.get(name.lower())
    if found is None:
        raise ConfigurationError(f"There is no template format '{name}'.{suggest(name, _formats)}")
    if isinstance(found, str):
        found = _formats[name.lower()] = importlib.import_module(found).Template
    return found
