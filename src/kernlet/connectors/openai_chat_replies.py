"""Reads Chat Completions replies, in all the ways that compatible servers write them."""

from typing import Any

import msgspec

from kernlet.connectors.drafts import CallDraft, MessageDraft
from kernlet.connectors.failures import CutShort, Failure
from kernlet.connectors.think_tags import ThinkTags
from kernlet.contents import Chunk, FinishReason, Message, Usage
from kernlet.services import NO_TOOLS, Reply, Toolset

Json = dict[str, Any]

_FINISH: dict[str | None, FinishReason] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "content_filter",
    "sensitive": "content_filter",
}


class _Function(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: str | Json | None = None


class _Call(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Content(msgspec.Struct, gc=False):
    content: str | list[Json] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: str | None = None
    reasoning_details: list[Json] | None = None
    extra_content: Any = None
    tool_calls: list[_Call] | None = None


class _Choice(msgspec.Struct, gc=False):
    index: int | None = None
    delta: _Content | None = None
    message: _Content | None = None
    text: str | None = None  # from /completions
    finish_reason: str | None = None
    error: Any = None


class _Body(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: Json | None = None
    x_groq: Json | None = None
    error: Any = None
    message: Any = None  # vLLM's errors have no `error` around them


class _Identity(msgspec.Struct, gc=False):
    id: Any = None
    model: Any = None


_decode = msgspec.json.Decoder(_Body).decode
_identify = msgspec.json.Decoder(_Identity).decode


class ChatDecoder:
    """One reply. What the server wants back is kept in a `Native` part for `origin`."""

    def __init__(self, tools: Toolset = NO_TOOLS, origin: str = "") -> None:
        self.done = False
        self._tools, self._origin = tools, origin
        self._first = _Answer(tools, origin)
        self._others: dict[int, _Answer] = {}
        self._usage: Json = {}
        self._metadata: Json = {}

    def read_body(self, body: bytes) -> None:
        self.read_event(body)
        if not self._first.begun:
            raise ValueError("it has no choices")
        self.done = True

    def read_event(self, data: bytes) -> None:
        if data[0:1] != b"{" and data.strip() == b"[DONE]":
            self.done = True
            return
        body = _decode(data)
        if not self._metadata:
            identity = _identify(data)
            if identity.id or identity.model:
                self._metadata = {"id": identity.id, "model": identity.model}
        if body.error or (body.message and body.choices is None):
            raise Failure(data)
        for choice in body.choices or ():
            answer = self._first
            if choice.index:
                if choice.index not in self._others:
                    self._others[choice.index] = _Answer(self._tools, self._origin)
                answer = self._others[choice.index]
            answer.read(choice)
        if body.usage or body.x_groq:
            self._usage = body.usage or (body.x_groq or {}).get("usage") or self._usage

    def take_chunks(self) -> list[Chunk]:
        if self.done:
            self._first.tags.flush()
        return self._first.draft.take_chunks()

    def finish(self) -> Reply:
        answers = [self._first, *(self._others[index] for index in sorted(self._others))]
        if not all(answer.begun and (self.done or answer.reason) for answer in answers):
            raise CutShort
        first, *others = [answer.build() for answer in answers]
        usage = self._usage
        counts = Usage(
            usage.get("prompt_tokens") or 0,
            usage.get("completion_tokens") or 0,
            (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
            (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
        )
        return Reply(first, self._first.finish_reason, counts, tuple(others), self._metadata)


class _Answer:
    """One choice."""

    def __init__(self, tools: Toolset, origin: str) -> None:
        self.draft = MessageDraft(tools, interleaved=False)
        self.tags = ThinkTags(self.draft)
        self.begun = False
        self.reason: str | None = None
        self._origin = origin
        self._refused = False
        self._native: Json = {}
        self._details: list[Json] = []
        self._calls: dict[int | str | None, _OpenCall] = {}  # by index, and by id
        self._opened: list[_OpenCall] = []

    @property
    def finish_reason(self) -> FinishReason:
        return "refusal" if self._refused else _FINISH.get(self.reason, "stop")

    def read(self, choice: _Choice) -> None:
        self.begun = True
        delta = choice.delta or choice.message
        if delta is None:
            self.draft.text(choice.text or "")
        else:
            if delta.reasoning or delta.reasoning_content or delta.reasoning_details:
                self._read_reasoning(delta)
            if type(delta.content) is str:
                self.tags.feed(delta.content)
            elif delta.content:
                self._read_parts(delta.content)
            if delta.refusal:
                self._refused = True
                self.draft.text(delta.refusal)
            if delta.extra_content:
                self._native["extra_content"] = delta.extra_content
            for call in delta.tool_calls or ():
                self._read_call(call, whole=delta is choice.message)
        if choice.finish_reason or choice.error:
            if choice.error or choice.finish_reason in ("error", "insufficient_system_resource"):
                raise Failure(choice.error or {"message": "The model failed.", "code": 500})
            if self.reason not in _FINISH:  # a later "stop" must not hide a cut
                self.reason = choice.finish_reason
            self.tags.flush()

    def _read_parts(self, parts: Any) -> None:
        for part in parts:
            if part.get("type") == "thinking":
                thought = part.get("thinking") or ""
                pieces = [thought] if isinstance(thought, str) else [p.get("text") for p in thought]
                self.draft.reasoning("".join(filter(None, pieces)))
            else:
                self.tags.feed(part.get("text") or "")

    def _read_reasoning(self, delta: _Content) -> None:
        details = delta.reasoning_details or []
        field = "reasoning_content" if delta.reasoning_content else "reasoning"
        text = getattr(delta, field)
        if text and type(text) is str:
            self._native["reasoning_field"] = field
        else:
            text = "".join(d.get("text") or d.get("summary") or "" for d in details)
        self.draft.reasoning(text)
        self._details += details

    def _read_call(self, entry: _Call, whole: bool) -> None:
        function = entry.function or _Function()
        name, piece = function.name, function.arguments or ""
        current = None if whole else self._find(entry)
        if current is None or current.ended_by(entry.id, name, piece):
            if not whole and current and current.repeats(entry.id, piece):
                return
            name = name or (current.wire_name if current else "")
            current = _OpenCall(self.draft.call(entry.id, name), entry.id, name)
            self._opened.append(current)
        elif name and not current.wire_name:
            current.wire_name = name
            self.draft.rename(current.draft, name)
        elif name:
            current.named_again = True
        self._calls[entry.index] = current
        if entry.id:
            self._calls[entry.id] = current
        if piece:
            current.named_again = False
            self.draft.arguments(current.draft, piece)
        if entry.extra_content:
            self._native.setdefault("calls", {})[current.draft.id] = entry.extra_content

    def _find(self, entry: _Call) -> "_OpenCall | None":
        """Servers leave out the index, or give every call the same one, or the same id."""
        by_index = self._calls.get(entry.index)
        if entry.index is not None and by_index is None:
            return None
        if entry.id and not (by_index and by_index.id == entry.id):
            return self._calls.get(entry.id) or by_index
        return by_index or (self._opened[-1] if self._opened else None)

    def build(self) -> Message:
        self.tags.flush()
        if self._details:
            self._native["reasoning_details"] = _join_details(self._details)
        if self._native:
            self.draft.native(self._origin, self._native)
        return self.draft.build(cut=self.reason in _FINISH)


class _OpenCall:
    def __init__(self, draft: CallDraft, id: str | None, wire_name: str) -> None:
        self.draft, self.id, self.wire_name = draft, id, wire_name
        self.named_again = False

    def ended_by(self, id: str | None, name: str | None, piece: str | Json) -> bool:
        """Whether a delta begins another call. Some servers repeat the name in every delta."""
        if name and self.wire_name and (name != self.wire_name or (id and id != self.id)):
            return True
        pieces = self.draft.pieces
        return bool(
            (name or self.named_again)
            and (not isinstance(piece, str) or piece.startswith("{"))
            and pieces
            and pieces[-1].endswith("}")
            and self.draft.build().error is None
        )

    def repeats(self, id: str | None, piece: str | Json) -> bool:
        """Whether a delta is this very call again, which must not run twice."""
        return bool(id) and id == self.id and piece == "".join(self.draft.pieces)


def _join_details(pieces: list[Json]) -> list[Json]:
    """OpenRouter streams each block of reasoning in pieces, and wants whole blocks back."""
    groups: list[list[Json]] = []
    for piece in pieces:
        last = groups[-1][-1] if groups else {}
        same = all(piece.get(key) == last.get(key) for key in ("type", "index"))
        if groups and same and "data" not in piece and not last.get("signature"):
            groups[-1].append(piece)
        else:
            groups.append([piece])
    blocks = []
    for group in groups:
        block = {key: value for piece in group for key, value in piece.items() if value is not None}
        for key in block.keys() & {"text", "summary"}:
            block[key] = "".join(piece.get(key) or "" for piece in group)
        blocks.append(block)
    return blocks
