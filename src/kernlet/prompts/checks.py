"""Finds what is wrong with a prompt's files without running it."""

import re
from pathlib import Path

from kernlet.contents.messages import ROLES
from kernlet.errors import DocumentError, suggest
from kernlet.prompts.files import read_prompt
from kernlet.prompts.function import PromptFunction

_LITERAL_ROLE = re.compile(r"""<message\s[^<>]*?\brole\s*=\s*["'](\w*)["']""", re.IGNORECASE)


def find_problems(path: Path) -> list[DocumentError]:
    problems: list[DocumentError] = []
    try:
        function = PromptFunction(read_prompt(path, problems.append))
    except DocumentError as error:
        return [*problems, error]
    config = function.config

    def note(offset: int, problem: str) -> None:
        problems.append(config.locate(DocumentError.at(config.template, offset, problem)))

    declared = [variable.name for variable in config.input_variables]
    known = {name.casefold() for name in (*declared, "input")}  # every prompt has `input`
    for used in function.template.variables:
        if used.name.casefold() not in known:
            note(
                used.offset,
                f"The variable '{used.name}' is not declared.{suggest(used.name, declared)}",
            )
    for tag in _LITERAL_ROLE.finditer(config.template):
        if tag[1].lower() not in ROLES:
            note(tag.start(1), f"'{tag[1]}' is not a message's role.{suggest(tag[1], ROLES)}")
    return problems
