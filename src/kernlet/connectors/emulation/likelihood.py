"""The method for tiny models: choose a function, fill in its arguments, then word the result."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from kernlet.connectors.emulation.choose import choose, clip, name_words, words
from kernlet.connectors.emulation.fill import fill, is_stated
from kernlet.connectors.emulation.guided import Guide
from kernlet.contents import FunctionCall, FunctionOutput, Message, Usage
from kernlet.services import ChatRequest, Reply

_EXAMPLES = """\
Question: How much battery is left?
Result: 64%
Answer: The battery is at 64%.

Question: When does the next train to Leeds leave?
Result: Tuesday, 09:41 AM
Answer: The next train to Leeds leaves on Tuesday, 09:41 AM.

Question: How many pages does the report have?
Result: 212
Answer: The report has 212 pages.

Question: How is the printer on floor 3?
Result: Offline, 2 jobs waiting
Answer: The printer on floor 3 is offline, 2 jobs waiting.

"""
_ONE_LINE = 'start: /[^\\n]+/ "\\n"'
_SENTENCE_TOKENS = 48
_SHORT_RESULT = 200
_JOINING_WORDS = "a an the it its s you your there is are was were has have be in on at of to and"
_JOINING_WORDS += " now current currently today answer result equal equals"
_FOLLOW_UP = re.compile(r"\s*(and|what about|how about)(\s+\S+){1,5}\s*$", re.IGNORECASE)
_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def _results_of_turn(messages: Sequence[Message]) -> list[FunctionOutput]:
    """The function results that came after the user last spoke."""
    turns = _turns(messages)
    return [output for message in turns[-1] if (output := message.output)] if turns else []


async def decide(guide: Guide, request: ChatRequest) -> tuple[list[FunctionCall], Usage]:
    """One call for the user's last message, or none."""
    required = request.tool_choice == "required"
    *earlier, turn = _turns(request.messages) or [[Message("user")]]
    text = turn[0].text
    if not required and (not text.strip() or _results_of_turn(turn)):
        return [], Usage()  # such a model cannot tell whether a result is enough
    tool, usage = await choose(guide, list(request.tools), text, required=required)
    last = [call for message in earlier[-1] for call in message.calls] if earlier else []
    named = tool is not None and name_words(tool) & words(text)
    if last and last[-1].name in request.tools.by_name and _FOLLOW_UP.match(text) and not named:
        # "And in Tokyo?" repeats the last call, with the values that it gives.
        call, spent = await fill(guide, request.tools.by_name[last[-1].name], text)
        usage += spent
        if given := {k: v for k, v in call.arguments.items() if is_stated(k, v, text)}:
            return [replace(call, arguments=last[-1].arguments | given)], usage
    if tool is None:
        return [], usage
    call, spent = await fill(guide, tool, text)
    return [call], usage + spent


async def state_result(guide: Guide, request: ChatRequest) -> Reply | None:
    """An answer that holds the turn's result.

    None if that is not one short value, or the caller's settings shape the answer.
    """
    settings, outputs = request.settings, _results_of_turn(request.messages)
    shaped = settings.response_format not in (None, "text")
    if shaped or settings.stop or (settings.choices or 1) > 1:
        return None
    if len(outputs) != 1 or not 0 < len(outputs[0].text.strip()) <= _SHORT_RESULT:
        return None
    (output,) = outputs
    if output.failed:  # the model would make up a result
        return Reply(Message.of("assistant", f"The call of {output.name} failed. {output.text}"))
    question = clip(_turns(request.messages)[-1][0].text)
    prompt = f"{_EXAMPLES}Question: {question}\nResult: {clip(output.text)}\nAnswer:"
    room = _SENTENCE_TOKENS + len(output.text)
    reply = await guide.write(prompt, _ONE_LINE, min(room, settings.max_tokens or room))
    sentence = reply.message.text.strip()
    sound = reply.finish_reason == "stop" and _is_faithful(sentence, output.text, question)
    answer = Message.of("assistant", sentence if sound else output.text)
    return replace(reply, message=answer, finish_reason="stop")


def _is_faithful(sentence: str, result: str, question: str) -> bool:
    """Whether a sentence repeats the result, and adds no word or number that could be a fact."""
    whole = rf"(?<![\w-]){re.escape(clip(result).rstrip('.'))}(?!\w)"
    known = f"{question} {result} {_JOINING_WORDS}"
    return (
        re.search(whole, sentence, re.IGNORECASE) is not None
        and words(sentence) <= words(known)
        and set(_NUMBER.findall(sentence)) <= set(_NUMBER.findall(known))
    )


def _turns(messages: Sequence[Message]) -> list[list[Message]]:
    """Each message that the user wrote, with all that follows it."""
    turns: list[list[Message]] = []
    for message in messages:
        if message.begins_turn:
            turns.append([])
        if turns:
            turns[-1].append(message)
    return turns
