"""Descriptions of a function and its parameters, from a docstring in any common style."""

import functools
import inspect
import re

# docstring-parser gives up on a whole section if a full-width colon follows a parameter's name.
_WIDE_COLON = re.compile(r"^([ \t]*(?::param )?\*{0,2}\w+(?: ?[(（][^)）\n]*[)）])?) ?：", re.M)
_SECTION_FIRST = re.compile(r"(Args|Arguments|Parameters|Returns|Yields|Raises)[:：][ \t]*\n")

# All else that a docstring says is for the model: a warning, a unit, what it returns.
_PARAMETERS = re.compile(
    r"^(?:(?:Args|Arguments|Parameters|Params):[ \t]*|[:@](?:param|type) .*)$(?:\n+[ \t].*)*\n?"
    r"|^Parameters\n-+$(?:\n(?!.*\n-+$).*)*",
    re.M,
)


@functools.lru_cache(maxsize=1024)
def read_docstring(doc: str | None) -> tuple[str, dict[str, str]]:
    """The description, which is all but the parameters, and each parameter's."""
    text = inspect.cleandoc(doc or "")
    if "\n" not in text and not text.startswith(":"):
        return text, {}
    import docstring_parser

    if heading := _SECTION_FIRST.match(text):
        # With nothing above the heading, `cleandoc` may have taken the section's indent.
        body = text[heading.end() :]
        if not body[:1].isspace():
            body = re.sub(r"(?m)^", "    ", body)
        text = f"{heading[1]}:\n{body}"
    head, *rest = re.split(r"(?m)^(?=(?:Args|Arguments|Parameters)[:：]|:param )", text, maxsplit=1)
    rest = [re.sub(r"^(\w+)：", r"\1:", section) for section in rest]
    mended = head + "".join(_WIDE_COLON.sub(_narrow, section) for section in rest)
    try:
        parsed = docstring_parser.parse("\n" + mended)
    except docstring_parser.ParseError:
        return text, {}
    parameters = {
        p.arg_name.lstrip("*"): " ".join((p.description or "").split()) for p in parsed.params
    }
    return re.sub(r"\n{3,}", "\n\n", _PARAMETERS.sub("", mended)).strip(), parameters


def _narrow(match: re.Match[str]) -> str:
    return match[1].replace("（", " (").replace("）", ")") + ":"
