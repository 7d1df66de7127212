"""All that the scripted model understands of language: which words and figures two texts share."""

import re

from app.features.feedback.reader import is_complaint
from app.kit.terms import size, wording_overlap
from app.kit.words import words

ALIKE = 0.6
# A fact bears on a question if it has this share of the question's words.
BEARS = 0.5
# Less will do where the story has no answer to lose.
MAY_BEAR = 0.3

_FIGURE = re.compile(r"\d+")
_OBJECTION = re.compile(
    r"(?:(?:no|nope|actually|(?:that['’]?s |that is )?(?:wrong|incorrect|not right))(?:[,.!:]\s*|$)"
    r"|(?:不对|不是的?|你?[说搞]?错了)[啊吧]?(?:[，。！,.! ]+|$)|其实)+",
    re.I,
)


def _figures(text: str) -> set[str]:
    return set(_FIGURE.findall(text))


def without_figures(text: str) -> str:
    return _FIGURE.sub("…", text)


def share_of(text: str, found_in: str) -> float:
    """How much of the text the other has too. Rare words count most."""
    ours, theirs = words(text), words(found_in)
    return size({word: ours[word] for word in ours if word in theirs}) / (size(ours) or 1)


def likeness(first: str, second: str) -> float:
    """0 where each has figures of its own, since order 1042 is not order 1057."""
    ours, theirs = _figures(first), _figures(second)
    return 0 if ours - theirs and theirs - ours else wording_overlap(first, second)


def agrees(answer: str, expected: str) -> bool:
    has_words = share_of(expected, answer) >= ALIKE or expected in answer
    return has_words and _figures(expected) <= _figures(answer)


def contradict(first: str, second: str) -> bool:
    """The same words, with other figures."""
    overlap = wording_overlap(without_figures(first), without_figures(second))
    return overlap >= 0.8 and not likeness(first, second)


def objects(message: str) -> bool:
    return is_complaint(message) or bool(_OBJECTION.match(message))


def without_objection(message: str) -> str:
    """What is left of "No, it takes a week"."""
    rest = message[found.end() :] if (found := _OBJECTION.match(message)) else message
    return rest[:1].upper() + rest[1:] if found else rest
