"""Strings become the types that a function declares. No model is needed."""

from dataclasses import dataclass

from kernlet import Kernel, converter, kernel_function, run_sync


@dataclass
class Param:
    times: int = 1
    separator: str = ","


def parse_pattern(text: str) -> "Pattern":
    times, _, separator = text.partition("x")
    return Pattern(int(times), separator)


@converter(parse=parse_pattern, format=lambda pattern: f"{pattern.times}x{pattern.separator}")
class Pattern(Param):
    """The same, with a text form of its own, such as `3x/`."""


class Words:
    @kernel_function(read_only=True)
    def join(self, input: str, times: int = 1, separator: str = ",") -> str:
        """Repeat a string.

        Args:
            input: The string.
            times: How many times.
            separator: What goes between them.
        """
        return separator.join([input] * times)

    @kernel_function(read_only=True)
    def join_with(self, input: str, param: Param) -> str:
        return self.join(input, param.times, param.separator)

    @kernel_function(read_only=True)
    def join_like(self, input: str, pattern: Pattern) -> str:
        return self.join(input, pattern.times, pattern.separator)


kernel = Kernel(plugins=[Words()])
print(run_sync(kernel.invoke("Words.join", "井上")))
print(run_sync(kernel.invoke("Words.join", "井上", times="2")))
print(run_sync(kernel.invoke("Words.join_with", "井上", param='{"Times": 3, "Separator": ","}')))
print(run_sync(kernel.invoke("Words.join_like", "井上", pattern="2x/")))
