"""What OpenAI's models take, on either API. They are told apart by name."""

import re
from typing import Any

import msgspec

from kernlet.connectors.base import Reporter
from kernlet.connectors.translation import nearest_effort
from kernlet.schema.dialects import FORMATS, closed
from kernlet.schema.structure import Json
from kernlet.settings import PromptExecutionSettings

MAX_TOOLS = 128

_SAMPLING = ("temperature", "top_p", "presence_penalty", "frequency_penalty", "logit_bias")
_LIMITS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "minItems", "maxItems")


class OpenAIModel(msgspec.Struct, frozen=True):
    """A model with no `efforts` does not reason. `usual_effort` applies when none is asked for."""

    efforts: tuple[str, ...] = ()
    usual_effort: str = "none"
    takes_schema: bool = True
    long_cache: bool = False

    def refuses(self, settings: PromptExecutionSettings) -> tuple[str, ...]:
        if not self.efforts:
            return ("reasoning_effort",)
        effort = settings.reasoning_effort or self.usual_effort
        return ("stop",) if effort == "none" and effort in self.efforts else ("stop", *_SAMPLING)

    def effort(self, asked: str, report: Reporter) -> str:
        return nearest_effort(asked, self.efforts, report)


def openai_model(name: str) -> OpenAIModel | None:
    """`None` if the name is not one of OpenAI's. A newer version is taken to be like the last."""
    name = name.lower().removeprefix("ft:")
    if re.match(r"o\d($|[-:])", name):
        return OpenAIModel(("low", "medium", "high"), "medium")
    numbered = re.match(r"gpt-(\d)(?:\.(\d+))?", name)
    if not numbered:
        return None
    version = int(numbered[1]), int(numbered[2] or 0)
    if version < (5, 0) or name.startswith("gpt-5-chat"):
        old = version <= (4, 0) and not name.startswith("gpt-4o")
        return OpenAIModel(takes_schema=not old, long_cache=version == (4, 1))
    efforts: tuple[str, ...] = ("low", "medium", "high", "xhigh")[: 4 if version > (5, 1) else 3]
    if "-chat" in name:
        efforts = ("medium",)
    elif "-pro" in name:
        efforts = ("high",) if version == (5, 0) else efforts[1:]
    elif version == (5, 0) and "-codex" not in name:
        efforts = ("minimal", *efforts)
    elif not re.search(r"-codex|-astra|6\.\d+-sol", name):
        efforts = ("none", *efforts)
    usual = "none" if "none" in efforts and version < (5, 5) else "medium"
    return OpenAIModel(efforts, usual, long_cache=True)


def schema_format(schema: Json) -> Json:
    """The fields of a `json_schema` format: strict, if the schema allows that."""
    strict = closed(schema, _strict_takes, all_required=True)
    return {"name": "response", "schema": strict or schema, "strict": strict is not None}


def _strict_takes(keyword: str, value: Any) -> bool:
    if keyword == "pattern":
        return not re.search(r"\(\?<?[=!]", value)  # no lookaround
    return keyword in _LIMITS or (keyword == "format" and value in FORMATS)
