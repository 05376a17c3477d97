"""What a template renders to. Only the author's segments can hold markup."""

from typing import Any

from kernlet.contents import ChatHistory, Image, Message, to_text


class Authored(str):
    """Text that the prompt's author wrote. Whatever is computed from it is a plain value again."""

    __slots__ = ()


Segment = str | Image | tuple[Message, ...]
"""`Authored` text, an inserted string or image, or the messages of an inserted history."""


def insert(value: Any) -> Segment:
    """The segment for a value."""
    kind = type(value)
    if kind is str or kind is Authored or kind is Image:
        return value  # type: ignore[no-any-return]
    if kind is Message:
        return (value,)
    if kind is ChatHistory or (
        kind in (list, tuple) and value and all(type(item) is Message for item in value)
    ):
        return tuple(value)
    return to_text(value)


def trust(value: Any) -> Any:
    """The value with its strings allowed to hold markup, for `allow_dangerously_set_content`."""
    if isinstance(value, str):
        return Authored(value)
    if type(value) in (list, tuple):
        return [trust(item) for item in value]
    if isinstance(value, dict):
        return {key: trust(item) for key, item in value.items()}
    return value


def as_text(segment: Segment) -> str:
    """A segment where only text can stand. A history is a transcript."""
    if isinstance(segment, str):
        return segment
    if isinstance(segment, Image):
        return segment.url
    return "\n".join(f"{message.role}: {message.text}" for message in segment if message.text)
