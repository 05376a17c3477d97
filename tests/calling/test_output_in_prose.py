"""Typed output is read from an answer that holds exactly one JSON value that fits."""

from dataclasses import dataclass

import msgspec
import pytest

from kernlet import ConfigurationError, Kernel, OutputError
from kernlet.testing import ScriptedChat


@dataclass
class City:
    name: str


OSLO = '{"name": "Oslo }"}'


async def read(answer, kind=City):
    return (await Kernel(ScriptedChat(*[answer] * 3)).invoke_prompt("?", output=kind)).value


@pytest.mark.parametrize(
    "answer",
    [
        f"Here is the city:\n{OSLO}",
        f'{OSLO} I hope that "helps" [1].',
        f"Fill in {{name}}, as in `{OSLO}`. Again: {OSLO}",
        f'Given ```json\n{{"type": "object"}}\n``` it is\n```json\n{OSLO}\n```',
    ],
)
async def test_one_value_among_prose(answer):
    assert await read(answer) == City("Oslo }")


@pytest.mark.parametrize(
    "answer",
    [
        f'Either {OSLO} or {{"name": "Bergen"}}.',
        f'Cut: {{"cities": [{OSLO}, {{"na',
        f'Broken: {{"a": oops, "b": {OSLO}}}',
        "{" * 100_000,
        f'As in\n```json\n{OSLO}\n```\nmine is {{"name": "Bergen"}}',
        f'Draft {OSLO}. No, wait: {{"name": "Bergen",}}',
        f'The form is {OSLO}. Mine: {{"name": ["Bergen"]}}',
    ],
    ids=["two", "cut", "broken", "deep", "fenced example", "corrected", "example"],
)
async def test_an_ambiguous_or_broken_answer_is_no_answer(answer):
    with pytest.raises(OutputError):
        await read(answer)


async def test_a_footnote_is_no_list():
    assert await read("The primes [1] are: [2, 3]", list[int]) == [2, 3]
    for answer in ("I found none [1].", "None. Sources:\n[1] An atlas", "To do:\n[ ] look"):
        with pytest.raises(OutputError):
            await read(answer, list[int])


async def test_a_struct_is_an_output_and_a_class_with_no_json_form_is_refused_at_once():
    class Town(msgspec.Struct):
        name: str

    chat = ScriptedChat(OSLO)
    assert (await Kernel(chat).invoke_prompt("?", output=Town)).value == Town("Oslo }")
    assert list(chat.requests[0].settings.response_format["properties"]) == ["name"]
    with pytest.raises(ConfigurationError, match="no JSON form"):
        await Kernel(chat).invoke_prompt("?", output=ScriptedChat)
