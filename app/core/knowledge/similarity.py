"""Whether two lessons may be merged. Pure rules on their wording."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from app.core.knowledge import quantities
from app.core.knowledge.models import Item
from app.kit.terms import identifiers, wording_overlap
from app.kit.text import fold
from app.kit.words import names_and_values

_NEGATION = re.compile(
    r"\b(?:do not|don['’]?t|never|not|no|cannot|can['’]t|must not)\b"
    r"|不要|不得|不能|不应|不可以?|无需|不必|不用|禁止|切勿|不(?=支持|允许|需要)"
)

# DHL, or 二号 in 二号仓库.
_LABEL = re.compile(r"(?<![A-Za-z])[A-Z]{2,}(?![A-Za-z])|[一二三四五六七八九十]{1,20}+[号期区级]")
_SETTING = re.compile(r"""\b[\dA-Z]*+([a-z_]\w*+) ?= ?["']?([\w.-]*\w)""", re.A)
_OPPOSITES = [
    pair.split("/")
    for pair in """before/after ascending/descending asc/desc true/false include/exclude enable/disable
    first/last oldest/newest approve/reject 之前/之后 升序/降序 包含/排除 开启/关闭 批准/拒绝""".split()  # noqa: SIM905
]

SAME_WORDS = 0.75
RELATED_WORDS = 0.45
SAME_MEANING = 0.85
RELATED_MEANING = 0.7


@dataclass(frozen=True)
class Nearness:
    """Cosines on the calibrated scale; 0 where there is no embedding."""

    situation: float = 0.0
    advice: float = 0.0


def _masked_overlap(pattern: re.Pattern[str], first: str, second: str) -> float:
    return wording_overlap(pattern.sub(" ", fold(first)), pattern.sub(" ", fold(second)))


def _negates(first: str, second: str) -> bool:
    one_is_negated = bool(_NEGATION.search(fold(first))) != bool(_NEGATION.search(fold(second)))
    return one_is_negated and _masked_overlap(_NEGATION, first, second) >= SAME_WORDS


def _says(word: str, text: str) -> bool:
    return bool(re.search(rf"(?<![a-z_]){word}(?![a-z_])", fold(text)))


def _reverses(first: str, second: str) -> bool:
    """Nearly the same words, but for a setting's value or a word and its opposite."""
    ours, theirs = (dict(_SETTING.findall(fold(text))) for text in (first, second))
    other_value = any(ours[name] != theirs[name] for name in ours.keys() & theirs.keys())
    sides = (
        [[_says(word, text) for word in pair] for text in (first, second)] for pair in _OPPOSITES
    )
    opposite = any(sorted(side) == [[False, True], [True, False]] for side in sides)
    return (other_value or opposite) and wording_overlap(first, second) >= RELATED_WORDS


def _opposes(first: Item, second: Item) -> bool:
    advice = first.right_action, second.right_action
    return (
        _negates(*advice)
        or _reverses(*advice)
        or _forbids(first, second)
        or _forbids(second, first)
    )


def _forbids(lesson: Item, other: Item) -> bool:
    """What one lesson calls the mistake is what the other tells the agent to do."""
    if not lesson.wrong_action:
        return False
    as_mistake = wording_overlap(lesson.wrong_action, other.right_action)
    return as_mistake >= SAME_WORDS and as_mistake > wording_overlap(
        lesson.right_action, other.right_action
    )


def differ_in_substance(first: Item, second: Item) -> bool:
    """Each has a figure, a code or a tool that the other lacks, or one opposes the other."""
    tools = first.tool and second.tool and fold(first.tool) != fold(second.tool)
    return bool(tools) or _each_has_its_own(specifics, first, second) or _opposes(first, second)


def differ_in_a_name(first: Item, second: Item) -> bool:
    """Each names a place, a firm or a number that the other does not."""
    return _each_has_its_own(
        lambda text: {*names_and_values(text), *_LABEL.findall(text)}, first, second
    )


def _each_has_its_own(find: Callable[[str], set[str]], first: Item, second: Item) -> bool:
    for field in ("problem", "right_action"):
        ours, theirs = (find(getattr(lesson, field)) for lesson in (first, second))
        if ours - theirs and theirs - ours:
            return True
    return False


def look_alike(first: Item, second: Item, nearness: Nearness) -> bool:
    """Whether they may say the same, in any layer. No ground to merge: Japan looks like Korea."""
    same_problem = wording_overlap(first.problem, second.problem)
    same_advice = wording_overlap(first.right_action, second.right_action)
    return (
        (
            same_problem >= SAME_WORDS
            or nearness.situation >= (RELATED_MEANING if same_advice >= 0.9 else SAME_MEANING)
        )
        and (same_advice >= SAME_WORDS or nearness.advice >= SAME_MEANING)
        and not differ_in_substance(first, second)
    )


def specifics(text: str) -> set[str]:
    """Figures and names, on which embeddings are blind."""
    other_numbers = re.findall(r"\d+", quantities.PATTERN.sub(" ", fold(text)))
    return {*map(str, quantities.in_text(text)), *identifiers(text), *other_numbers}
