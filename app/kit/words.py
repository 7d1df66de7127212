"""What a message says: its words, each weighed by how rare it is in the language at large."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache

import rjieba
import wordfreq

from app.kit.terms import HAN_RUN, size, stem
from app.kit.text import HAN, fold, simplified

Words = Mapping[str, float]

# Uses in a billion words, as a power of ten: "the" is 7.7, "book" 5.4 and "refund" 3.8.
COMMON, RARE = 6.5, 3.3
# 退款 and 退钱 have something in common, though less than two equal words.
CHARACTER_WEIGHT = 0.6
SAYS_SOMETHING = 0.35

_WORD = re.compile(rf"[^\W\d_{HAN}]+")
# A mail address, the mark that redaction leaves, or a long number or code.
_VALUE = re.compile(r"[\w.+-]{1,64}@[\w.-]+|\[[A-Z_]+\]|\b[A-Za-z_-]{0,20}\d[\w-]{4,}", re.A)
# What introduces a value, as in "my order number is" or 订单号是.
_LABELLED_VALUE = re.compile(
    r"(?:(?i:\b(?:my |the )?(?:[a-z]+ )?(?:number|id|code|e-?mail|phone)(?: is|:)? #?)"
    rf"|(?:我的)?[{HAN}]{{0,2}}(?:号|号码|邮箱|电话|邮编)[是为:：]? ?)?(?:{_VALUE.pattern})",
    re.A,
)
# Writing has few of these, so a frequency list takes them for rare and telling.
_ASSENT = re.compile(
    r"\b(?:yes|yeah|yep|ok|okay|sure|please|thanks|correct|go ahead|proceed|sounds good)\b"
    r"|是的|好的|对的|没错|没问题|可以|确认|确定|谢谢|麻烦|[嗯哦]",
    re.I | re.A,
)
_CAPITAL_IN_SENTENCE = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+")
_LATIN_NAME = re.compile(rf"\b[A-Z][a-z]+(?: [A-Z][a-z]+)+|{_CAPITAL_IN_SENTENCE.pattern}")
# jieba's tags for people and places.
_NAME_TAGS = frozenset({"nr", "nrt", "nrfg", "ns"})
_QUESTION = re.compile("[?？吗哪咋啥]|怎么|多少|什么")
_CLAUSE_START = re.compile(
    r"(?<=[，。；！？,;!?])|(?<=\.)(?=\s)|(?= (?:but|just|only) |而是|只是|只要|只想|我要)"
)
_REFUSAL = re.compile(
    r"\s*(?:[我这也并]*(?:不要|不用|不想|不是|不需要|不必|无需)(?![了的啦])\w"
    r"|(?:no )?(?:i |we )?(?:don['’]?t|do not) (?:want|need|care)\b"
    r"|(?:i['’]?m |i am )?not (?:an?|the|for|about|asking|looking|after)\b|no need\b)",
    re.I,
)


def _rarity(word: str, language: str) -> float:
    # The small lists take 8 MB. What they lack is rare anyway.
    frequency = wordfreq.get_frequency_dict(language, "small").get(word, 1e-9)
    return min(max((COMMON - math.log10(frequency * 1e9)) / (COMMON - RARE), 0), 1)


@lru_cache(maxsize=5000)
def words(text: str) -> Words:
    """English stems, Chinese words and their characters, each with a rarity up to 1."""
    text = simplified(fold(text))
    found = {stem(word): _rarity(word, "en") for word in _WORD.findall(text) if len(word) > 1}
    for run in HAN_RUN.findall(text):
        for word in rjieba.cut(run):
            rarity = _rarity(word, "zh")
            if len(word) > 1:
                found[word] = rarity
            for character in word:
                found[character] = max(found.get(character, 0), rarity * CHARACTER_WEIGHT)
    return {word: rarity for word, rarity in found.items() if rarity}


def names_and_values(text: str) -> set[str]:
    """What looks like a person, a place, an address or a code."""
    named = {word for word, tag in rjieba.tag(simplified(text)) if tag in _NAME_TAGS}
    capitalised = {*_LATIN_NAME.findall(text), *_CAPITAL_IN_SENTENCE.findall(text)}
    return {*_VALUE.findall(text), *capitalised, *named}


def _without_names_and_values(text: str) -> str:
    text = _LATIN_NAME.sub(" ", _LABELLED_VALUE.sub(" ", text))
    return "".join(" " if tag in _NAME_TAGS else word for word, tag in rjieba.tag(text))


@lru_cache(maxsize=2000)
def substance(message: str, *, after_question: bool = False) -> float:
    """From 0 to 1, how likely a message states a request and is not a "yes", a name or a number."""
    message = simplified(message)
    rest = _ASSENT.sub(" ", _without_names_and_values(message))
    # A Chinese word has about 1.6 characters.
    count = len(_WORD.findall(rest)) + len("".join(HAN_RUN.findall(rest))) / 1.6
    logit = 2.0 * math.log1p(size(words(rest))) + 1.8 * math.log1p(count) - 3.2
    if after_question and not _QUESTION.search(message):
        logit -= 2.2
    return 1 / (1 + math.exp(-logit))


def says_something(message: str) -> bool:
    """Whether a message would mean the same in another conversation, and so may become a hint."""
    return substance(message) >= SAYS_SOMETHING


def without_refusals(message: str) -> str:
    """The message without clauses such as "I don't want a refund", if it also says what is wanted."""
    clauses = _CLAUSE_START.split(message)
    kept = [clause for clause in clauses if not _REFUSAL.match(clause)]
    wanted = "".join(kept).strip(" ，,")
    return wanted if len(kept) < len(clauses) and size(words(wanted)) > 0.2 else message
