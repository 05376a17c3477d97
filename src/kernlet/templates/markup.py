"""Reads `<message role="…">` markup in the author's segments.

The segments are joined into a skeleton in which every inserted value is one NUL. Tags are looked
for there, and the values are put back afterwards, so no value is ever parsed or escaped.
"""

import re
from collections.abc import Iterator, Sequence
from typing import cast

from kernlet.contents import Image, Message, Part, Role
from kernlet.contents.messages import ROLES
from kernlet.errors import ArgumentError, TemplateError, suggest
from kernlet.templates.segments import Authored, Segment, as_text

_HOLE = "\0"
_OPEN = re.compile(r"<message\s(?=[^<>]*(?<=\s)role\s*=)[^<>]*>", re.I)
_ROLE = re.compile(r"""(?<=\s)role\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s>]*))""", re.I)
_WRAPPER = re.compile(r"</?chat_history\s*/?>", re.I)
_BOUNDARY = re.compile(r"<!\[CDATA\[|</message\s*>|<message(?:\s[^<>]*)?>", re.I)
_CHILD = re.compile(r"<!\[CDATA\[|<(text|image)(?:\s[^<>]*)?>", re.I)
_ENTITY = re.compile(r"&(lt|gt|amp|quot|apos|#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6});")
_NAMED = {"lt": "<", "gt": ">", "amp": "&", "quot": '"', "apos": "'"}
_SPACE = " \t\r\n"


def to_messages(segments: Sequence[Segment]) -> list[Message]:
    values = [segment for segment in segments if type(segment) is not Authored]
    skeleton = "".join([s if type(s) is Authored else _HOLE for s in segments])
    if skeleton.count(_HOLE) != len(values):
        return to_messages([piece for segment in segments for piece in _without_holes(segment)])
    if not _OPEN.search(skeleton) and all(type(value) is str for value in values):
        return [Message("user", ("".join(cast(list[str], segments)),))]
    return _Reader(skeleton, iter(values)).read()


def _without_holes(segment: Segment) -> list[Segment]:
    """A NUL of the author's own becomes a value."""
    if type(segment) is not Authored:
        return [segment]
    return [p if p == _HOLE else Authored(p) for p in re.split(f"({_HOLE})", segment)]


class _Reader:
    def __init__(self, skeleton: str, values: Iterator[Segment]) -> None:
        self._skeleton, self._values = skeleton, values
        self._messages: list[Message] = []
        self._begun = False

    def read(self) -> list[Message]:
        skeleton, position = self._skeleton, 0
        while tag := _OPEN.search(skeleton, position):
            self._outside(skeleton[position : tag.start()], last=False)
            role = self._role(tag[0])
            end, position = (tag.end(),) * 2 if tag[0].endswith("/>") else self._end(tag, role)
            parts = _parts(self._inside(skeleton[tag.end() : end]))
            self._messages.append(Message(role, parts or ("",)))
            self._begun = True
        self._outside(skeleton[position:], last=True)
        return self._messages

    def _fill(self, text: str, decode: bool = False) -> list[Segment]:
        """A stretch of the skeleton as segments again."""
        first, *others = [Authored(_decoded(t) if decode else t) for t in text.split(_HOLE)]
        return [first, *(segment for other in others for segment in (next(self._values), other))]

    def _outside(self, text: str, last: bool) -> None:
        """Before the first message or history, text is a system message. After one, the user's."""
        loose: list[Segment] = []
        for segment in self._fill(_WRAPPER.sub("", text)):
            if isinstance(segment, tuple):
                self._add_loose(loose, "user" if self._begun else "system")
                self._messages += segment
                self._begun, loose = True, []
            else:
                loose.append(segment)
        self._add_loose(loose, "user" if self._begun or last else "system")

    def _add_loose(self, segments: list[Segment], role: Role) -> None:
        if parts := _parts(segments):
            self._messages.append(Message(role, parts))

    def _role(self, tag: str) -> Role:
        attribute = _ROLE.search(tag)
        assert attribute is not None and attribute.lastindex
        self._fill(tag[: attribute.start()])
        name = "".join(map(as_text, self._fill(attribute[attribute.lastindex])))
        self._fill(tag[attribute.end() :])
        if name.lower() not in ROLES:
            raise TemplateError(f"{name[:60]!r} is not a message's role.{suggest(name, ROLES)}")
        return cast(Role, name.lower())

    def _end(self, opening: re.Match[str], role: str) -> tuple[int, int]:
        """The span of the closing tag. A `<message>` with no role is text, paired or not."""
        depth, last, position = 0, None, opening.end()
        while tag := _BOUNDARY.search(self._skeleton, position):
            position = tag.end()
            if tag[0][1] == "!":
                position = max(position, self._skeleton.find("]]>", position))
            elif tag[0][1] == "/":
                last, depth = tag, depth - 1
                if depth < 0:
                    break
            elif _OPEN.match(tag[0]):
                break
            else:
                depth += 1
        if last is None:
            raise TemplateError(
                f'<message role="{role}"> has no </message>. To mention the tag inside a message, '
                "write &lt;message."
            )
        return last.span()

    def _inside(self, text: str) -> list[Segment]:
        """A message's content. A `<text>` or `<image>` that has no closing tag is text."""
        segments: list[Segment] = []
        start = position = 0
        unclosed: set[str | None] = set()
        while child := _CHILD.search(text, position):
            position, name = child.end(), child[1] and child[1].lower()
            closer = re.compile(f"(?i)</{name}\\s*>" if name else r"\]\]>")
            if name in unclosed or not (closing := closer.search(text, position)):
                unclosed.add(name)
                continue
            inner = text[position : closing.start()]
            if name == "image" and not re.match(r"\s*(\0|https?:|data:)", inner, re.I):
                continue  # the author is speaking of an <image> tag
            segments += self._fill(text[start : child.start()], decode=True)
            if name is None:
                segments += [str(s) if isinstance(s, str) else s for s in self._fill(inner)]
            elif name == "text":
                segments += self._inside(inner)
            else:
                segments.append(_image(self._fill(inner, decode=True)))
            start = position = closing.end()
        return segments + self._fill(text[start:], decode=True)


def _image(segments: list[Segment]) -> Image:
    try:
        return Image("".join(map(as_text, segments)).strip())
    except ArgumentError as error:
        raise TemplateError(f"In <image>: {error}") from None


def _parts(segments: list[Segment]) -> tuple[Part, ...]:
    """Text and images. Only the author's white space is trimmed from the ends of a text."""
    parts: list[Part] = []
    run: list[str] = []
    for segment in (*segments, None):
        if segment is not None and not isinstance(segment, Image):
            run.append(as_text(segment))
            continue
        for strip, indexes in ((str.lstrip, range(len(run))), (str.rstrip, range(len(run))[::-1])):
            for index in indexes:
                if type(run[index]) is Authored:
                    run[index] = Authored(strip(run[index], _SPACE))
                if run[index]:
                    break
        parts += filter(None, ("".join((*run, "")), segment))
        run = []
    return tuple(parts)


def _decoded(text: str) -> str:
    return _ENTITY.sub(_character, text) if "&" in text else text


def _character(entity: re.Match[str]) -> str:
    name = entity[1]
    if name in _NAMED:
        return _NAMED[name]
    code = int(name[2:], 16) if name[1] in "xX" else int(name[1:])
    return chr(code) if 0 < code < 0xD800 or 0xDFFF < code <= 0x10FFFF else entity[0]
