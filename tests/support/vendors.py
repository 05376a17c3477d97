"""Each chat connector on a loopback server that refuses what its provider would refuse."""

import re
from dataclasses import dataclass

from kernlet import Kernel, connectors
from tests.support import formats, sdk_types
from tests.support.formats import Say
from tests.support.provider import whole


def _chat_rules(body):
    for message in body["messages"]:
        assert len(message.get("tool_call_id", "")) <= 40, "a call's id is too long"


def _responses_rules(body):
    items = body["input"]
    asked = [item["call_id"] for item in items if item.get("type") == "function_call"]
    told = [item["call_id"] for item in items if item.get("type") == "function_call_output"]
    assert asked == told, "a call has no result"
    assert len(set(asked)) == len(asked) and all(len(id) <= 64 for id in asked), "a bad id"
    for item, after in zip(items, [*items[1:], {}], strict=True):
        assert item.get("type") != "reasoning" or "id" in after, "reasoning lacks its next item"


def _check_turns(turns, asked, told):
    """Each call is answered at the start of the next turn, and no id is used twice."""
    assert turns[0][0] == turns[-1][0] == "user", "the user must begin and end"
    waiting, seen = [], []
    for _, parts in turns:
        assert parts, "an empty turn"
        assert all(part["text"].strip() for part in parts if "text" in part), "blank text"
        assert [told(part) for part in parts[: len(waiting)]] == waiting, "a call has no result"
        assert not any(map(told, parts[len(waiting) :])), "a result has no call"
        waiting = list(filter(None, map(asked, parts)))
        seen += waiting
    assert not waiting and len(set(seen)) == len(seen), "a bad id"
    return seen


def _messages_rules(body):
    turns = [(turn["role"], turn["content"]) for turn in body["messages"]]
    ids = _check_turns(
        turns,
        lambda block: block["type"] == "tool_use" and block["id"],
        lambda block: block.get("tool_use_id"),
    )
    keys = [key for tool in body.get("tools", ()) for key in tool["input_schema"]["properties"]]
    assert all(re.fullmatch(r"[\w-]+", id, re.ASCII) for id in ids), "an illegal id"
    assert all(re.fullmatch(r"[\w.-]{1,64}", key, re.ASCII) for key in keys), "an illegal key"
    assert not ("temperature" in body and "top_p" in body), "temperature beside top_p"


def _gemini_rules(body):
    turns = [(turn["role"], turn["parts"]) for turn in body["contents"]]
    _check_turns(
        turns,
        lambda part: part.get("functionCall", {}).get("id"),
        lambda part: part.get("functionResponse", {}).get("id"),
    )
    for _, parts in turns:
        calls = [part for part in parts if "functionCall" in part]
        assert not calls or "thoughtSignature" in calls[0], "a call has no signature"


@dataclass(frozen=True)
class Kind:
    """`overloaded` is the event with which the provider gives up in mid-stream."""

    connector: str
    model: str
    format: str
    rules: object
    overloaded: dict
    options: tuple = ()


_SERVER_ERROR = {"error": {"type": "server_error", "message": "Busy"}}
KINDS = {
    "openai": Kind(
        "OpenAIChat",
        "gpt-4o",
        "chat_completions",
        _chat_rules,
        _SERVER_ERROR,
        (("preset", "openai"),),
    ),
    "azure": Kind("AzureOpenAIChat", "gpt-4o", "chat_completions", _chat_rules, _SERVER_ERROR),
    "responses": Kind(
        "OpenAIResponses",
        "gpt-5.4",
        "responses",
        _responses_rules,
        {"type": "error", "code": "server_error", "message": "Busy"},
    ),
    "anthropic": Kind(
        "AnthropicChat",
        "claude-sonnet-4-6",
        "messages",
        _messages_rules,
        {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}},
    ),
    "gemini": Kind(
        "GeminiChat",
        "gemini-3-flash-preview",
        "generate_content",
        _gemini_rules,
        {"error": {"code": 503, "status": "UNAVAILABLE", "message": "Busy"}},
    ),
}


class Vendor:
    """Scripts `provider` with turns in no format. A `Raw` reply is sent as it is."""

    def __init__(self, name, provider):
        self.name, self.kind, self.provider = name, KINDS[name], provider
        provider.default = self.answer_with(Say("ok"))

    def answer_with(self, say):
        def answer(body):
            try:
                found = getattr(sdk_types, self.kind.format)(body)
                assert not found, found
                self.kind.rules(body)
            except AssertionError as problem:
                return whole({"error": {"message": str(problem)}}, 400)
            received = self.provider.received
            return formats.render(say, received[-1].path, body, len(received))

        return answer

    def script(self, *replies):
        self.provider.script(*(self.answer_with(r) if isinstance(r, Say) else r for r in replies))
        return self

    def frames(self, say):
        """The events of a streamed turn, as bytes."""
        return getattr(formats, self.kind.format)(say, True).parts

    def service(self, model=None, **options):
        usual = {"base_url": self.provider.url, "max_retries": 0, **dict(self.kind.options)}
        return getattr(connectors, self.kind.connector)(model or self.kind.model, **usual | options)

    def kernel(self, *functions, **options):
        kernel = Kernel(self.service(**options))
        if functions:
            kernel.add_plugin(list(functions), "p")
        return kernel

    @property
    def last(self):
        return self.provider.last
