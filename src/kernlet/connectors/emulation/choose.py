"""The likelihood method's first step: which function, if any, a request is for.

A tiny model cannot name the right function. But it does find a request more likely after the
description of the function that serves it than after any other, or after none.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence

from kernlet.connectors.emulation.guided import Guide
from kernlet.contents import Usage
from kernlet.services import Tool

_EXAMPLES = """\
Function: play_song: Play a song by an artist.
Request: Put on Yesterday by the Beatles

Function: general conversation: Chat, or answer from general knowledge.
Request: Who painted the Mona Lisa?

Function: battery_level: Get the battery level.
Request: How much battery is left?

"""
_NO_FUNCTION = (
    "general conversation: Chat, or answer from general knowledge.",
    "small talk: Greet, thank or chat.",
    "unknown",
)
# In nats. A function must beat every kind of "no function" by a lead that grows with the request.
_LEAST_LEAD, _LEAD_PER_TOKEN, _MOST_LEAD = 2.0, 0.3, 3.5
_NAMED_WORD, _UNNAMED_WORD = 1.0, -0.5
# Time grows with the number of functions times the length of the request.
_MOST_SCORED = 40
_LONGEST_TEXT = 240
# A grammar with one of these may not compile, and the engine would then score a text of its own.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


async def choose(
    guide: Guide, tools: Sequence[Tool], request: str, *, required: bool = False
) -> tuple[Tool | None, Usage]:
    """The function that `request` asks for."""
    if required and len(tools) == 1:
        return tools[0], Usage()
    asked = words(request)
    tools = _shortlist(tools, asked)
    headings = [*_NO_FUNCTION, *map(_heading, tools)]
    prompts = [f"{_EXAMPLES}Function: {heading}\nRequest:" for heading in headings]
    text = f" {clip(request)}\n"
    scores = await guide.score(prompts, text)
    totals = [sum(score.logprobs) for score in scores]
    length = len(scores[0].logprobs) - sum(map(str.isdigit, text))  # no function predicts a digit
    lead = min(max(_LEAST_LEAD, _LEAD_PER_TOKEN * length), _MOST_LEAD)
    bar = max(totals[: len(_NO_FUNCTION)]) + lead
    ranks = []
    for tool, total in zip(tools, totals[len(_NO_FUNCTION) :], strict=True):
        name = name_words(tool)
        if required or total + _NAMED_WORD * bool(name & asked) > bar:
            # Near twins, such as `now` and `utc_now`, score alike. Their names tell them apart.
            fit = _NAMED_WORD * len(name & asked) + _UNNAMED_WORD * len(name - asked)
            ranks.append((total + fit, tool))
    best = max(ranks, key=lambda rank: rank[0])[1] if ranks else None
    return best, sum((score.usage for score in scores), Usage())


def words(text: str) -> set[str]:
    """The words of a sentence or an identifier, in lower case."""
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()))


def name_words(tool: Tool) -> set[str]:
    """The telling words of a function's name: not "in", "of" or "to"."""
    return {word for word in words(short_name(tool)) if len(word) > 2}


def short_name(tool: Tool) -> str:
    return tool.name.rpartition(".")[2]


def clip(text: str, longest: int = _LONGEST_TEXT) -> str:
    """Text on one line. If it is long, its two ends, where the question usually stands."""
    line = " ".join(_CONTROL.sub(" ", text).split())
    return line if len(line) <= longest else f"{line[: longest // 2]} ... {line[-longest // 2 :]}"


def _heading(tool: Tool) -> str:
    return clip(f"{short_name(tool)}: {tool.description}" if tool.description else tool.name)


def _shortlist(tools: Sequence[Tool], asked: set[str]) -> Sequence[Tool]:
    """Of too many functions, those that share the rarest words with the request."""
    if len(tools) <= _MOST_SCORED:
        return tools
    shared = {tool.name: words(f"{tool.name} {tool.description}") & asked for tool in tools}
    counts = Counter(word for found in shared.values() for word in found)

    def weight(tool: Tool) -> float:
        return sum(math.log(len(tools) / counts[word]) for word in shared[tool.name])

    return sorted(tools, key=weight, reverse=True)[:_MOST_SCORED]
