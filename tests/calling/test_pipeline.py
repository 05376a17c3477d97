import pytest

from kernlet import (
    ArgumentError,
    ConfigurationError,
    ContentFilterError,
    Kernel,
    KernelArguments,
    KernelFunction,
    KernelWarning,
    Usage,
)
from tests.support.provider import Turn, call


def split(text: str):
    count, _, word = text.partition(" ")
    return KernelArguments(word, times=count)


def repeat(input: str, times: int, separator: str = "-"):
    return separator.join([input] * times)


async def test_several_variables_go_in_and_out():
    arguments = KernelArguments("2 ab", separator="+")
    result = await Kernel().run(arguments, split, repeat, lambda text: len(text))
    assert result.value == 5
    assert result.variables == {"input": 5, "times": "2", "separator": "+"}
    assert arguments == {"input": "2 ab", "separator": "+"}


async def test_only_a_required_first_parameter_takes_input():
    def optional(text: str = "default"):
        return text

    assert (await Kernel().run("given", optional)).value == "default"
    with pytest.raises(ArgumentError, match="'times'"):
        await Kernel().run("a", repeat)


async def test_a_step_with_no_result_leaves_the_input():
    def log(input: str) -> None: ...

    assert (await Kernel().run("a", log, lambda text: text * 2)).value == "aa"


async def test_no_old_input_lives_on_in_another_case():
    def shout(INPUT: str):
        return INPUT + "!"

    assert (await Kernel().run({"INPUT": "a"}, shout, shout)).value == "a!!"


async def test_prompts_are_steps(provider):
    prompt = KernelFunction.from_prompt("Improve: {{$input}}")
    result = await provider.script("b", "c").kernel().run("a", prompt, prompt, settings={"seed": 1})
    assert (result.text, result.usage) == ("c", Usage(20, 10))
    assert (provider.said, provider.last["seed"]) == ([("user", "Improve: b")], 1)


async def test_a_filtered_answer_is_not_passed_on(provider):
    prompt = KernelFunction.from_prompt("{{$input}}")
    with pytest.raises(ContentFilterError):
        await provider.script(Turn(finish="content_filter")).kernel().run("a", prompt, prompt)


async def test_an_unfinished_answer_is_not_passed_on_silently(provider):
    prompt, kernel = KernelFunction.from_prompt("{{$input}}"), provider.kernel(len)
    provider.script(Turn("half", finish="length"), call("p-len", obj=""))
    with pytest.warns(KernelWarning, match="ended with 'length'"):
        await kernel.run("a", prompt, len)
    with pytest.raises(ConfigurationError, match="cannot leave calls"):
        await kernel.run("a", prompt, settings={"function_call_behavior": "manual"})
