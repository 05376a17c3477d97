"""A model's turn as each wire format sends it, whole or streamed."""

import json
import re
from dataclasses import dataclass

from tests.support.provider import Turn, sse, whole

SIGNATURE = "c2lnbmVk"


@dataclass
class Say:
    """A turn in no format. It reads 10 tokens, 4 from a cache, and writes 5, 2 of them thinking.

    `ending` is `length`, `content_filter` or `refusal`, if the turn does not simply stop.
    """

    text: str = ""
    calls: tuple = ()
    thought: str = ""
    ending: str | None = None


def words(text):
    return re.findall(r"\s*\S+|\s+", text)


def slices(arguments):
    text = json.dumps(arguments)
    return [text[at : at + 8] for at in range(0, len(text), 8)]


def named_events(events):
    frames = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return sse(*(frame.encode() for frame in frames))


def chat_completions(say, stream, number=0):
    usage = {
        "prompt_tokens": 10,
        "completion_tokens": 5,
        "prompt_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 1},
        "completion_tokens_details": {"reasoning_tokens": 2},
    }
    calls = say.calls
    if say.ending == "length" and calls:
        calls = (*calls[:-1], (calls[-1][0], json.dumps(calls[-1][1])[:-1]))
    text = f"<think>{say.thought}</think>{say.text}" if say.thought else say.text
    return Turn(text, calls, say.ending, usage).render({"stream": stream}, number)


def responses(say, stream, number=0):
    items, events = [], []

    def add(item, blank, kind, pieces, opening=(), **place):
        at = {"output_index": len(items), "item_id": item["id"], **place}
        events.append({"type": "response.output_item.added", **at, "item": item | blank})
        events.extend(event | at for event in opening)
        events.extend({"type": f"response.{kind}.delta", **at, "delta": p} for p in pieces)
        events.append({"type": "response.output_item.done", **at, "item": item})
        items.append(item)

    if say.thought:
        summary = [{"type": "summary_text", "text": say.thought}]
        item = {"type": "reasoning", "id": f"rs_{number}", "summary": summary}
        item["encrypted_content"] = SIGNATURE
        blank = {"summary": [], "encrypted_content": None}
        add(item, blank, "reasoning_summary_text", words(say.thought), summary_index=0)
    if say.text:
        part = {"type": "output_text", "text": say.text, "annotations": []}
        kind = "refusal" if say.ending == "refusal" else "output_text"
        part = {"type": kind, kind: say.text} if kind == "refusal" else part
        item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": [part]}
        item["status"] = "completed"
        opening = [{"type": "response.content_part.added", "part": part | {"text": ""}}]
        add(item, {"content": []}, kind, words(say.text), opening, content_index=0, logprobs=[])
    cut = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(say.ending)
    for index, (name, arguments) in enumerate(say.calls):
        item = {
            "type": "function_call",
            "id": f"fc_{number}_{index}",
            "call_id": f"call_{number}_{index}",
            "name": name,
            "arguments": json.dumps(arguments),
            "status": "incomplete" if cut and index + 1 == len(say.calls) else "completed",
        }
        blank = {"arguments": "", "status": "in_progress"}
        add(item, blank, "function_call_arguments", slices(arguments))
    response = {
        "id": "r1",
        "model": "m",
        "status": "incomplete" if cut else "completed",
        "incomplete_details": cut and {"reason": cut},
        "output": items,
        "usage": {
            "input_tokens": 10,
            "output_tokens": 5,
            "input_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 1},
            "output_tokens_details": {"reasoning_tokens": 2},
        },
    }
    if not stream:
        return whole(response)
    begun = response | {"status": "in_progress", "output": [], "usage": None}
    start = {"type": "response.created", "response": begun}
    end = {"type": f"response.{response['status']}", "response": response}
    return named_events([start, *events, end])


def messages(say, stream, number=0):
    blocks, events = [], []

    def add(block, blank, deltas):
        at = {"index": len(blocks)}
        events.append({"type": "content_block_start", **at, "content_block": block | blank})
        events.extend({"type": "content_block_delta", **at, "delta": delta} for delta in deltas)
        events.append({"type": "content_block_stop", **at})
        blocks.append(block)

    if say.thought:
        deltas = [{"type": "thinking_delta", "thinking": word} for word in words(say.thought)]
        deltas.append({"type": "signature_delta", "signature": SIGNATURE})
        block = {"type": "thinking", "thinking": say.thought, "signature": SIGNATURE}
        add(block, {"thinking": "", "signature": ""}, deltas)
    if say.text:
        deltas = [{"type": "text_delta", "text": word} for word in words(say.text)]
        add({"type": "text", "text": say.text}, {"text": ""}, deltas)
    for index, (name, arguments) in enumerate(say.calls):
        block = {"type": "tool_use", "id": f"toolu_{number}_{index}", "name": name}
        deltas = [{"type": "input_json_delta", "partial_json": p} for p in ("", *slices(arguments))]
        add(block | {"input": arguments}, {"input": {}}, deltas)
    reasons = {"length": "max_tokens", "content_filter": "refusal", "refusal": "refusal"}
    reason = reasons.get(say.ending, "tool_use" if say.calls else "end_turn")
    read = {"input_tokens": 5, "cache_creation_input_tokens": 1, "cache_read_input_tokens": 4}
    written = {"output_tokens": 5, "output_tokens_details": {"thinking_tokens": 2}}
    message = {"type": "message", "id": "r1", "model": "m", "role": "assistant"}
    if not stream:
        return whole(message | {"content": blocks, "stop_reason": reason, "usage": read | written})
    begun = message | {"content": [], "usage": read | {"output_tokens": 1}}
    end = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": written}
    start = {"type": "message_start", "message": begun}
    return named_events([start, {"type": "ping"}, *events, end, {"type": "message_stop"}])


def generate_content(say, stream, number=0):
    split = words if stream else lambda text: [text] * bool(text)
    parts = [{"text": piece, "thought": True} for piece in split(say.thought)]
    parts += [{"text": piece} for piece in split(say.text)]
    first_call = len(parts)
    parts += [{"functionCall": {"name": name, "args": args}} for name, args in say.calls]
    if say.thought:
        parts += [{"text": ""}] * (stream and not say.calls)
        parts[first_call if say.calls else -1]["thoughtSignature"] = SIGNATURE
    usage = {
        "promptTokenCount": 10,
        "cachedContentTokenCount": 4,
        "candidatesTokenCount": 3,
        "thoughtsTokenCount": 2,
    }

    def body(parts, **ending):
        candidate = {"content": {"role": "model", "parts": parts}, **ending}
        identity = {"responseId": "r1", "modelVersion": "m"}
        return {"candidates": [candidate], "usageMetadata": usage, **identity}

    reason = {None: "STOP", "length": "MAX_TOKENS"}.get(say.ending, "SAFETY")
    if not stream:
        return whole(body(parts, finishReason=reason))
    events = [*(body([part]) for part in parts), body([{"text": ""}], finishReason=reason)]
    return sse(*(f"data: {json.dumps(event)}\r\n\r\n".encode() for event in events))


def render(say, path, body, number=0):
    """The reply to a request, in the format that its path names."""
    endings = {"completions": chat_completions, "responses": responses, "messages": messages}
    write = endings.get(path.rpartition("/")[2], generate_content)
    return write(say, bool(body.get("stream")) or ":stream" in path, number)
