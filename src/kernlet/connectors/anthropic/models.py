"""What Claude models take. They are told apart by name."""

import re

import msgspec

_THOUGHTFUL = ("low", "medium", "high", "xhigh")


class ClaudeModel(msgspec.Struct, frozen=True):
    """The ways in which one model differs from another.

    Attributes:
        max_tokens: The default for this setting, which the API requires.
        thinks: It can be asked to think.
        adaptive: It is given an effort, where older models are given a budget of tokens.
        efforts: The values of `reasoning_effort` that an adaptive model has.
        no_thinking: The type of `thinking` that turns it off, if it is on unless told.
        samples: It takes `temperature`, `top_p` and `top_k`.
        can_be_forced: It takes a `tool_choice` that requires a call.
    """

    max_tokens: int
    thinks: bool
    adaptive: bool
    efforts: tuple[str, ...]
    no_thinking: str | None
    samples: bool
    takes_schema: bool
    can_be_forced: bool


def claude_model(name: str) -> ClaudeModel:
    """A newer version is taken to be like the last, and another vendor's model like Claude 4.5."""
    numbered = re.search(r"claude\D*(\d+)(?:[-.](\d)(?!\d))?", name)
    if numbered:
        version = int(numbered[1]), int(numbered[2] or 0)
    else:
        version = (5, 0) if "claude" in name else (4, 5)
    haiku = "haiku" in name
    no_thinking = None
    if version == (5, 5) and "sonnet" in name:
        no_thinking = "between_tools"
    elif version >= (5, 0) and (haiku or (version < (5, 5) and re.search("opus|sonnet", name))):
        no_thinking = "disabled"
    efforts = _THOUGHTFUL if version >= (4, 7) else _THOUGHTFUL[:-1]
    return ClaudeModel(
        max_tokens=16384 if version >= (4, 5) else 4096,
        thinks=version >= (3, 7),
        adaptive=version >= (4, 6),
        efforts=("none", *efforts) if no_thinking or version < (5, 0) else efforts,
        no_thinking=no_thinking,
        samples=version < (4, 7),
        takes_schema=version >= (4, 5),
        can_be_forced=version <= (5, 0) or haiku,
    )
