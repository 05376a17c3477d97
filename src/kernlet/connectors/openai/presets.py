"""The servers that speak Chat Completions: where each one is, and how it differs."""

import re
from typing import Any
from urllib.parse import urlsplit

import msgspec

from kernlet.connectors.base import Vendor
from kernlet.connectors.openai.models import MAX_TOOLS
from kernlet.connectors.translation import IDLE


def _settings(without: str = "", **renamed: str) -> dict[str, str]:
    renamed = {"choices": "n", **renamed}
    return {n: renamed.get(n, n) for n in IDLE if n not in without.split()}


class Dialect(msgspec.Struct, frozen=True, kw_only=True):
    """How a server departs from a lenient reading of the format.

    Attributes:
        settings: The wire name of each setting that it takes.
        checks_schemas: It holds schemas to OpenAI's rules, and JSON mode needs the word "JSON".
        schema_models: A pattern for the models that can be held to a schema, or `None` if none.
        format_with_tools: A response format leaves the model free to call functions.
        tool_choices: Those that it obeys, of `none`, `required` and `named`.
        when_forced: Sent with a required call, which its models refuse while they think.
        call_id: A pattern that the ids of calls must match.
        reasoning_field: Must stand in every message that has calls.
        strict_order: System messages come first, no message is empty, no id is used twice, and
            the model speaks between a result and the user.
        greedy_top_p: It takes a `top_p` beside a temperature of 0.
        usage_on_request: A stream has token counts only if `stream_options` asks for them.
        caches: It caches prompts by itself.
    """

    settings: dict[str, str] = msgspec.field(default_factory=_settings)
    checks_schemas: bool = False
    schema_models: str | None = ""
    format_with_tools: bool = True
    max_tools: int | None = None
    tool_choices: tuple[str, ...] = ("none", "required", "named")
    when_forced: dict[str, Any] = {}
    call_id: str | None = None
    reasoning_field: str | None = None
    developer_role: bool = False
    strict_order: bool = False
    greedy_top_p: bool = True
    usage_on_request: bool = True
    caches: bool = False

    def takes_schema(self, model: str) -> bool:
        return self.schema_models is not None and re.search(self.schema_models, model) is not None


class Preset(msgspec.Struct, frozen=True):
    vendor: Vendor
    dialect: Dialect


def _hosted(name: str, base_url: str, dialect: Dialect) -> Preset:
    variable = name.upper()
    return Preset(Vendor(name, base_url, (f"{variable}_API_KEY",), f"{variable}_BASE_URL"), dialect)


def _own(name: str, port: int, key: str, address: str, dialect: Dialect) -> Preset:
    base_url = f"http://localhost:{port}/v1"
    vendor = Vendor(name, base_url, (key,), address, needs_key=False, version="v1", port=port)
    return Preset(vendor, dialect)


ANY_SERVER = Dialect(developer_role=True)

OPENAI = _hosted(
    "openai",
    "https://api.openai.com/v1",
    Dialect(
        settings=_settings("top_k", max_tokens="max_completion_tokens"),
        checks_schemas=True,
        max_tools=MAX_TOOLS,
        call_id=".{1,40}",
        developer_role=True,
        caches=True,
    ),
)

# A server that one runs oneself decodes under one grammar, so a format would shut out the calls.
OLLAMA = _own(
    "ollama",
    11434,
    "OLLAMA_API_KEY",
    "OLLAMA_HOST",
    Dialect(
        settings=_settings("top_k choices logit_bias user"),
        format_with_tools=False,
        tool_choices=(),
        caches=True,
    ),
)
_UNNAMED_CHOICE = Dialect(format_with_tools=False, tool_choices=("none", "required"), caches=True)

_OTHERS = (
    _own(
        "vllm", 8000, "VLLM_API_KEY", "VLLM_BASE_URL", Dialect(format_with_tools=False, caches=True)
    ),
    _own("llamacpp", 8080, "LLAMA_API_KEY", "LLAMACPP_BASE_URL", _UNNAMED_CHOICE),
    _own("lmstudio", 1234, "LMSTUDIO_API_KEY", "LMSTUDIO_BASE_URL", _UNNAMED_CHOICE),
    _hosted(
        "deepseek",
        "https://api.deepseek.com",
        Dialect(
            settings=_settings("top_k seed choices logit_bias"),
            checks_schemas=True,
            schema_models=None,
            format_with_tools=False,
            max_tools=128,
            when_forced={"thinking": {"type": "disabled"}},
            reasoning_field="reasoning_content",
            caches=True,
        ),
    ),
    _hosted(
        "groq",
        "https://api.groq.com/openai/v1",
        Dialect(
            settings=_settings(
                "top_k presence_penalty frequency_penalty choices logit_bias",
                max_tokens="max_completion_tokens",
            ),
            checks_schemas=True,
            schema_models="gpt-oss|llama-4|kimi-k2",
            format_with_tools=False,
            max_tools=128,
            caches=True,
        ),
    ),
    _hosted(
        "mistral",
        "https://api.mistral.ai/v1",
        Dialect(
            settings=_settings("logit_bias user", seed="random_seed"),
            checks_schemas=True,
            format_with_tools=False,
            call_id="[A-Za-z0-9]{9}",
            strict_order=True,
            greedy_top_p=False,
            usage_on_request=False,
        ),
    ),
    _hosted(
        "openrouter",
        "https://openrouter.ai/api/v1",
        Dialect(settings=_settings("choices"), checks_schemas=True),
    ),
    _hosted(
        "dashscope",
        "https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        Dialect(
            settings=_settings("logit_bias reasoning_effort"),
            checks_schemas=True,
            schema_models=None,
            format_with_tools=False,
            when_forced={"enable_thinking": False},
            caches=True,
        ),
    ),
)

PRESETS = {preset.vendor.name: preset for preset in (OPENAI, OLLAMA, *_OTHERS)}


def dialect_at(host: str) -> Dialect:
    """The dialect of a hosted provider that is known by its address, or else the lenient one."""
    for preset in PRESETS.values():
        known = urlsplit(preset.vendor.base_url).hostname
        if preset.vendor.needs_key and f".{host}".endswith(f".{known}"):
            return preset.dialect
    return ANY_SERVER
