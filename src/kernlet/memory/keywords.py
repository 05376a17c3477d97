"""Words, and how well a text's words cover a query's.

The databases only index these words. Their own tokenizers and rankings differ from each other, and
neither finds a word in a script that has no spaces.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from kernlet.memory.records import SCORE_DIGITS, Match

MAX_QUERY_WORDS = 64
MAX_TEXT_WORDS = 20_000  # a tsvector holds at most 1 MB
_MAX_WORD_BYTES = 40

_UNSPACED = (
    "\u0e01-\u0e4e\u0e81-\u0ece"  # Thai, Lao
    "\u3005-\u3007\u3041-\u3096\u30a1-\u30fa\u30fc"  # kana
    "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"  # Han
    "\uac00-\ud7a3"  # Hangul, whose particles are joined to its words
)
_ACCENTS = re.compile("[\u0300-\u036f]")
# `\w` leaves out the vowel signs of Indic scripts.
_RUNS = re.compile(f"([{_UNSPACED}]+)|((?:[^\\W_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])+)")


def _each_word(text: str) -> Iterator[str]:
    plain = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    for unspaced, word in _RUNS.findall(unicodedata.normalize("NFC", plain)):
        if word:
            yield word.encode()[:_MAX_WORD_BYTES].decode(errors="ignore")
        for index, character in enumerate(unspaced):
            yield character
            yield unspaced[index : index + 2]


def words_of(text: str, limit: int = MAX_TEXT_WORDS) -> list[str]:
    """The distinct words, without case or accents. Unspaced text gives characters and pairs."""
    return list(dict.fromkeys(_each_word(text)))[:limit]


def weight(holders: int, size: int) -> int:
    """BM25's inverse document frequency, in whole thousandths so that any sum of them is exact."""
    holders = max(holders, 1)
    return max(1, round(1000 * math.log(1 + (size - holders + 0.5) / (holders + 0.5))))


def _coverage(text: str, weights: Mapping[str, int]) -> float:
    """The share of a query's weight that is in the words of a text."""
    held = weights.keys() & words_of(text)
    return sum(weights[word] for word in held) / (sum(weights.values()) or 1)


def blended(matches: Iterable[Match], weights: Mapping[str, int]) -> list[Match]:
    """Each with the mean of its cosine and its coverage as its score."""
    return [
        replace(m, score=round((m.score + _coverage(m.text, weights)) / 2, SCORE_DIGITS))
        for m in matches
    ]
