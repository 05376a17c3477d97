"""Role lines, by which Liquid prompts for Semantic Kernel make messages: `user:` on its own."""

import re
from itertools import groupby
from typing import cast

from kernlet.contents.messages import ROLES
from kernlet.templates.markup import has_messages
from kernlet.templates.segments import Authored, Segment

_LINE = re.compile(rf"(?<=\n)[ \t]*+({'|'.join(ROLES)}):[ \t]*+\r?\n")


def with_role_tags(segments: list[Segment]) -> list[Segment]:
    """The author's role lines as `<message>` tags, unless the author wrote such tags too."""
    if has_messages(segments):
        return segments
    result: list[Segment] = []
    closing = ""
    for authored, run in groupby(segments, lambda segment: type(segment) is Authored):
        if not authored:
            for value in run:
                if isinstance(value, tuple) and closing:  # a history brings its own roles
                    result.append(Authored(closing))
                    closing = ""
                result.append(value)
            continue
        # Only the start of the prompt, or a line end of the author's, starts a line.
        lead = "" if result else "\n"
        first, *rest = _LINE.split(lead + "".join(cast(list[str], run)))
        result.append(Authored(first.removeprefix(lead)))
        for role, text in zip(rest[::2], rest[1::2], strict=True):
            result.append(Authored(f'{closing}<message role="{role}">{text}'))
            closing = "</message>"
    return [*result, Authored(closing)]
