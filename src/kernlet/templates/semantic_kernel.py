"""Semantic Kernel's own language: `{{$variable}}`, `{{'literal'}}` and `{{plugin.function …}}`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kernlet.contents.arguments import match_name
from kernlet.errors import ArgumentError, NotFoundError, TemplateError
from kernlet.templates.languages import Rendition, Variable
from kernlet.templates.segments import Authored, Segment, insert

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# The last {{ opens a block. A quote that has a partner may hold braces; a lone one is a character.
_BLOCK = re.compile(rf"\{{\{{(?!\{{)((?>{_STRING}|(?!\{{\{{|\}}\}}).)*+)\}}\}}", re.DOTALL)
_NAME = r"\w[\w.\-]*+"
_VALUE = rf"\$(?P<variable>\w++)|(?P<literal>{_STRING})"
_ARGUMENT = re.compile(rf"\s*(?:(?P<name>\w++)\s*=\s*)?(?:{_VALUE})(?=\s|\Z)", re.DOTALL)
_FUNCTION = re.compile(rf"\s*({_NAME})(?=\s|\Z)")
_ESCAPE = re.compile(r"""\\(['"\\])""")
_MISSING = object()

_Value = str | Variable


@dataclass(frozen=True, slots=True)
class _Call:
    name: str
    offset: int
    positional: list[_Value]
    named: dict[str, _Value]


class Template:
    def __init__(self, source: str, partials: Mapping[str, str]) -> None:
        self._source = source
        self._nodes: list[_Value | _Call] = []
        self._variables: dict[str, Variable] = {}
        position = 0
        for block in _BLOCK.finditer(source):
            if block[1].strip():  # an empty block is text
                self._nodes += [Authored(source[position : block.start()]), self._block(block)]
                position = block.end()
        self._nodes.append(Authored(source[position:]))
        self.variables = list(self._variables.values())

    def _block(self, block: re.Match[str]) -> _Value | _Call:
        source, position = self._source, block.start(1)
        end = position + len(block[1].rstrip())
        function = _FUNCTION.match(source, position, end)
        position = function.end() if function else position
        call = _Call(function[1] if function else "", block.start(), [], {})
        while position < end:
            argument = _ARGUMENT.match(source, position, end)
            if argument is None or (not function and (argument["name"] or call.positional)):
                raise TemplateError.at(
                    source,
                    block.start(),
                    f"{block[0][:60]} is not a $variable, a 'literal' or a call such as "
                    "{{plugin.function $x name='y'}}. To write braces, use {{ '{{' }}.",
                )
            name, position = argument["name"], argument.end()
            if name in call.named or (not name and (call.positional or call.named)):
                problem = f"'{name}' twice" if name else "an unnamed value that is not the first"
                raise TemplateError.at(source, block.start(), f"{call.name} is given {problem}.")
            if name:
                call.named[name] = self._value(argument)
            else:
                call.positional.append(self._value(argument))
        return call if function else call.positional[0]

    def _value(self, argument: re.Match[str]) -> _Value:
        if name := argument["variable"]:
            variable = Variable(name, argument.start("variable") - 1, required=True)
            self._variables.setdefault(name.casefold(), variable)
            return variable
        return _ESCAPE.sub(r"\1", argument["literal"][1:-1])

    async def render(self, rendition: Rendition) -> list[Segment]:
        segments: list[Segment] = []
        for node in self._nodes:
            if isinstance(node, str):
                segments.append(node)
            elif isinstance(node, Variable):
                value = self._read(node, rendition)
                segments.append("" if value is _MISSING else insert(value))
            else:
                segments.append(insert(await self._call(node, rendition)))
        return segments

    def _read(self, node: _Value, rendition: Rendition) -> Any:
        if isinstance(node, str):
            return node
        if (key := match_name(node.name, rendition.variables)) is not None:
            return rendition.variables[key]
        if match_name(node.name, rendition.optional):
            return _MISSING
        place = TemplateError.at(self._source, node.offset, "")
        raise ArgumentError(f"Missing value for parameter '{node.name}', used on line {place.line}")

    async def _call(self, call: _Call, rendition: Rendition) -> Any:
        try:
            rendition.kernel.plugins.function(call.name)
        except NotFoundError as error:
            raise TemplateError.at(self._source, call.offset, str(error)) from None
        positional = [self._read(value, rendition) for value in call.positional]
        named = {name: self._read(value, rendition) for name, value in call.named.items()}
        return await rendition.call(
            call.name,
            [value for value in positional if value is not _MISSING],
            {name: value for name, value in named.items() if value is not _MISSING},
        )
