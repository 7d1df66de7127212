"""A text's keywords for the index, its codes, and how alike two texts are worded."""

import re
import threading
from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import pairwise
from math import hypot, sqrt
from typing import Any
from zlib import crc32

import Stemmer

from app.kit.text import HAN, fold, simplified

_WORD = re.compile(rf"[^\W{HAN}]+(?:[-.]\d+)*")
HAN_RUN = re.compile(f"[{HAN}]+")
# Japanese and Thai have no spaces either.
_UNSPACED = f"{HAN}\u3041-\u30ff\u0e00-\u0e7f"
_PLAIN_WORD = re.compile(rf"[^\W_{_UNSPACED}]+")
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_IDENTIFIER = re.compile(r"(?=.*[a-z])(?=.*(\d.*\d|[a-z0-9]_[a-z0-9])).{4,}")
_QUANTITY = re.compile(r"[\d.]+[a-z]{1,6}")
_FILLER_WORDS = frozenset(
    """a an the i me my we our you your it its is are am was were be been do does did to of in on
    at for with and or but if so that this these those there can could would should will please
    just have has had from by as about s t m d ll ve re im hi hello hey thanks thank ok okay
    tell know want need like""".split()  # noqa: SIM905
)
_HAN_FILLER = re.compile(
    "你好|您好|谢谢|好的|请问|告诉|知道|一下|这个|那个|这家|那家|[的了吗呢啊呀吧嗯哦哈啦是我你您请就也都这那]"
)
_local = threading.local()

Terms = dict[int, float]


@lru_cache(maxsize=50_000)
def stem(word: str) -> str:
    # A stemmer keeps state, so threads can't share one.
    if not hasattr(_local, "stemmer"):
        _local.stemmer = Stemmer.Stemmer("english")
    return str(_local.stemmer.stemWord(word))


def _split(text: str) -> tuple[list[str], list[str]]:
    """Word stems, and runs of Chinese characters, without the words that carry no topic."""
    text = simplified(fold(text))
    stems = []
    for word in _WORD.findall(text):
        if "_" in word:
            stems += [stem(part) for part in word.split("_") if part]
        if word not in _FILLER_WORDS:
            stems.append(stem(word))
    return stems, HAN_RUN.findall(_HAN_FILLER.sub("", text))


def _pairs(run: str) -> list[str]:
    return [run[i : i + 2] for i in range(len(run) - 1)]


def keywords(text: str) -> Terms:
    """What the index looks up. Chinese has no spaces, so each pair of characters is a word."""
    stems, runs = _split(text)
    words = stems + [pair for run in runs for pair in _pairs(run) or [run]]
    return {crc32(word.encode()): 1.0 for word in words}


@lru_cache(maxsize=2000)
def _terms(text: str) -> Terms:
    """What wordings are compared on: also single characters, and pairs of words for their order."""
    stems, runs = _split(text)
    weights = dict.fromkeys(map(" ".join, pairwise(stems)), 0.4) | dict.fromkeys(stems, 1.0)
    for run in runs:
        weights |= dict.fromkeys(run, 0.5) | dict.fromkeys(_pairs(run), 0.7)
    return {crc32(term.encode()): weight for term, weight in weights.items()}


def identifiers(text: str) -> set[str]:
    """Error codes, tool names and the like, which mean nothing to an embedding."""
    words = _WORD.findall(fold(text))
    return {w for w in words if len(w) < 80 and _IDENTIFIER.match(w) and not _QUANTITY.fullmatch(w)}


def wording_overlap(first: str, second: str) -> float:
    """The cosine of two texts' terms."""
    if fold(first) == fold(second):
        return 1.0
    return cosine(_terms(first), _terms(second))


def size(weights: Mapping[Any, float]) -> float:
    return hypot(*weights.values()) ** 2


def cosine(first: Mapping[Any, float], second: Mapping[Any, float]) -> float:
    shared = sum(first[term] * second[term] for term in first.keys() & second.keys())
    return shared / sqrt(size(first) * size(second)) if shared else 0.0


def search_terms(text: str, *, for_index: bool = False) -> list[str]:
    """Every word's stem, and Chinese in pairs of characters. The index has single ones too."""
    text = simplified(fold(text))
    terms = [stem(word) for word in _PLAIN_WORD.findall(text)]
    for run in _UNSPACED_RUN.findall(text):
        terms += [*_pairs(run), *(run if for_index or len(run) == 1 else "")]
    return list(dict.fromkeys(terms))


def places_of(terms: Collection[str], text: str) -> list[tuple[int, int]]:
    """Where the text has these search terms, as starts and ends in order. Neighbours are joined."""
    found = [x.span() for x in _PLAIN_WORD.finditer(text) if stem(fold(x[0])) in terms]
    for run in _UNSPACED_RUN.finditer(text):
        plain = simplified(run[0])
        pieces = ((at, plain[at : at + size]) for at in range(len(plain)) for size in (1, 2))
        found += [(run.start() + at, run.start() + at + len(x)) for at, x in pieces if x in terms]
    joined: list[tuple[int, int]] = []
    for start, end in sorted(found):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined
