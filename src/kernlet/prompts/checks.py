"""Finds what is wrong with a prompt's files without running it."""

import re
from collections.abc import Iterator
from pathlib import Path

from kernlet.errors import DocumentError, TemplateError, nearest, suggest
from kernlet.prompts.files import read_prompt
from kernlet.prompts.function import PromptFunction
from kernlet.templates.markup import CLOSING, OPENING, role_named

_Findings = Iterator[tuple[int, str]]
"""Offsets in the template, each with its problem."""

_COMMENTS = {
    "handlebars": r"\{\{~?!(?:--.*?--~?|.*?)\}\}",
    "jinja2": r"\{#.*?#\}",
    "liquid": r"\{%-?\s*(?:comment\b.*?endcomment\s*-?|#.*?)%\}",
}
_LITERAL_ROLE = re.compile(
    r"""(?:<|\{\{~?#)message\s(?:[^<>{}]*?\s)?role\s*=\s*["']([\w -]*)["']""", re.I
)
_BARE_NAME = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_VALUE_AS_ROLE_LINE = re.compile(r"^[ \t]*(\{\{-?\s*(?:\w+\.)*role\s*-?\}\}):[ \t]*$", re.M)


def find_problems(path: Path) -> list[DocumentError]:
    problems: list[DocumentError] = []
    try:
        function = PromptFunction(read_prompt(path, problems.append))
    except DocumentError as error:
        return [*problems, error]
    config = function.config
    findings = (*_variables(function), *_markup(config.template, config.template_format.lower()))
    return problems + [config.locate(DocumentError.at(config.template, *f)) for f in findings]


def _variables(function: PromptFunction) -> _Findings:
    config = function.config
    declared = [variable.name for variable in config.input_variables]
    known = {name.casefold() for name in (*declared, "input")}  # every prompt has `input`
    for used in function.template.variables:
        # With no kernel at hand, only a likeness to a declared name tells a slip from a plugin.
        is_plugin = used.may_be_plugin and not nearest(used.name, declared, 0.8)
        if used.name.casefold() not in known and not is_plugin:
            hint = suggest(used.name, declared) or " List it under input_variables."
            yield used.offset, f"The variable '{used.name}' is not declared.{hint}"
    if config.template_format.lower() == "semantic-kernel":
        for block in _BARE_NAME.finditer(config.template):
            if block[1].casefold() in known:
                yield (
                    block.start(1),
                    f"This calls a function. Write ${block[1]}, or set 'template_format'.",
                )


def _markup(text: str, format: str) -> _Findings:
    """Only what is wrong whichever branches and values the template takes."""
    if format in _COMMENTS:
        text = re.sub(_COMMENTS[format], lambda comment: " " * len(comment[0]), text, flags=re.S)
    for tag in _LITERAL_ROLE.finditer(text):
        try:
            role_named(tag[1])
        except TemplateError as error:
            yield tag.start(1), error.problem
    closed = max((tag.end() for tag in CLOSING.finditer(text)), default=0)
    if unclosed := next((t for t in OPENING.finditer(text, closed) if t[0][-2] != "/"), None):
        yield unclosed.start(), "This message has no </message>."
    if format == "liquid" and not closed:
        for line in _VALUE_AS_ROLE_LINE.finditer(text):
            yield line.start(1), f'A value starts no message. Write <message role="{line[1]}">.'
