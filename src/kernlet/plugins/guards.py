"""What plugins that reach outside share: the approval option, and the hiding of secrets."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal
from urllib.parse import quote, quote_plus

from kernlet.contents.values import to_plain, to_text
from kernlet.errors import ConfigurationError

Approval = bool | Literal["writes"]

ERROR_LENGTH = 2000
HIDDEN = "[hidden]"
# A shorter text, such as "en" or "100", also occurs by chance, and hiding it would garble results.
_DISTINCTIVE = 8
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSW|CREDENTIAL|AUTHORIZATION", re.IGNORECASE)
_PUBLIC_HEADER = re.compile("accept(-.*)?|content-type", re.IGNORECASE)


def needs_approval(approval: Approval, *, writes: bool) -> bool:
    if approval not in (True, False, "writes"):
        raise ConfigurationError(f"approval is True, False or 'writes', not {approval!r}.")
    return writes if approval == "writes" else bool(approval)


def sounds_secret(name: str) -> bool:
    return _SECRET_NAME.search(name) is not None


def cookies_in(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    lines = (text for name, text in headers.items() if name.lower() == "cookie")
    pairs = (pair.strip() for line in lines for pair in line.split(";"))
    return [pair.partition("=")[::2] for pair in pairs if pair]


def header_secrets(headers: Mapping[str, str]) -> list[str]:
    """The values of headers and of their cookies that must not come back in a result."""
    return [
        text
        for name, text in (*headers.items(), *cookies_in(headers))
        if sounds_secret(name) or (len(text) >= _DISTINCTIVE and not _PUBLIC_HEADER.fullmatch(name))
    ]


class Secrets:
    """Takes what a server echoes out of its replies, also where it is escaped for a URL or JSON.

    Args:
        credentials: Always hidden, though a short one only where it stands as a word.
        values: Plain data, whose strings and numbers are hidden unless they are short.
    """

    def __init__(self, credentials: Iterable[str] = (), values: Iterable[Any] = ()) -> None:
        texts = {text for text in _leaves(to_plain(list(values))) if len(text) >= _DISTINCTIVE}
        texts.update(filter(None, credentials))
        # A server may echo the token of "Bearer TOKEN" alone.
        texts.update([re.sub(r"(?i)^(bearer|basic|token) +(?=\S)", "", text) for text in texts])
        forms = sorted({form for text in texts for form in _forms(text)}, key=len, reverse=True)
        self._pattern = "|".join(
            re.escape(form) if len(form) >= _DISTINCTIVE else rf"(?<!\w){re.escape(form)}(?!\w)"
            for form in forms
        )

    def hide(self, value: Any) -> Any:
        """A copy of text, bytes or plain data without the secrets."""
        if not self._pattern or value is None or isinstance(value, bool):
            return value
        if isinstance(value, str):
            return re.sub(self._pattern, HIDDEN, value)
        if isinstance(value, bytes):
            return re.sub(self._pattern.encode(errors="replace"), HIDDEN.encode(), value)
        if isinstance(value, list):
            return [self.hide(item) for item in value]
        if isinstance(value, dict):
            return {self.hide(key): self.hide(item) for key, item in value.items()}
        return HIDDEN if re.fullmatch(self._pattern, str(value)) else value


def _leaves(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return [leaf for item in value for leaf in _leaves(item)]
    return [to_text(value)]


def _forms(text: str) -> set[str]:
    data, escaped = text.encode(errors="replace"), json.dumps(text)[1:-1]
    in_urls = {quote(data, safe=""), quote(data), quote_plus(data)}
    lowered = {re.sub("%..", lambda code: code[0].lower(), form) for form in in_urls}
    return {text, escaped, escaped.replace("/", "\\/"), *in_urls, *lowered}
