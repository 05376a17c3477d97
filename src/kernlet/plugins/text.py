"""Small operations on text, mostly for pipelines and templates."""

from kernlet import kernel_function


class TextPlugin:
    """Operations on text."""

    @kernel_function(inline=True, read_only=True)
    def trim(self, input: str) -> str:
        """Remove white space from both ends of a text."""
        return input.strip()

    @kernel_function(inline=True, read_only=True)
    def trim_start(self, input: str) -> str:
        """Remove white space from the start of a text."""
        return input.lstrip()

    @kernel_function(inline=True, read_only=True)
    def trim_end(self, input: str) -> str:
        """Remove white space from the end of a text."""
        return input.rstrip()

    @kernel_function(inline=True, read_only=True)
    def uppercase(self, input: str) -> str:
        """Convert a text to upper case."""
        return input.upper()

    @kernel_function(inline=True, read_only=True)
    def lowercase(self, input: str) -> str:
        """Convert a text to lower case."""
        return input.lower()

    @kernel_function(inline=True, read_only=True)
    def length(self, input: str) -> int:
        """Count the characters of a text."""
        return len(input)

    @kernel_function(inline=True, read_only=True)
    def concat(self, input: str, input2: str) -> str:
        """Join two texts into one."""
        return input + input2

    @kernel_function(inline=True, read_only=True)
    def echo(self, text: str) -> str:
        """Repeat a text unchanged."""
        return text
