"""Whether two lessons repeat or contradict each other. Pure rules on their wording."""

import re
from dataclasses import dataclass

from app.core.lessons import quantities
from app.core.lessons.models import Lesson
from app.kit.terms import identifiers, keywords, wording_overlap
from app.kit.text import fold

_NEGATION = re.compile(
    r"\b(?:do not|don['’]?t|never|not|no|cannot|can['’]t|must not)\b"
    r"|不要|不得|不能|不应|不可以?|无需|不必|不用|禁止|切勿|不(?=支持|允许|需要)"
)

_SETTING = re.compile(r"""([a-z_]\w*) ?= ?["']?([\w.-]*\w)""", re.A)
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


def _disagree_on_a_figure(first: str, second: str) -> bool:
    ours, theirs = quantities.in_text(first).keys(), quantities.in_text(second).keys()
    return (
        bool(ours - theirs and theirs - ours)
        and _masked_overlap(quantities.PATTERN, first, second) >= 0.6
    )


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


def _opposes(first: Lesson, second: Lesson) -> bool:
    advice = first.right_action, second.right_action
    return (
        _negates(*advice)
        or _reverses(*advice)
        or _forbids(first, second)
        or _forbids(second, first)
    )


def _forbids(lesson: Lesson, other: Lesson) -> bool:
    """What one lesson calls the mistake is what the other tells the agent to do."""
    if not lesson.wrong_action:
        return False
    as_mistake = wording_overlap(lesson.wrong_action, other.right_action)
    return as_mistake >= SAME_WORDS and as_mistake > wording_overlap(
        lesson.right_action, other.right_action
    )


def contradicts(first: Lesson, second: Lesson, *, situation: float = 0.0) -> bool:
    """Whether their advice on one situation differs. `situation` is the problems' cosine, if known."""
    if first.domain != second.domain:
        return False
    if (
        situation < RELATED_MEANING
        and _masked_overlap(quantities.PATTERN, first.problem, second.problem) < RELATED_WORDS
    ):
        return False
    codes = [{n for n in identifiers(x.problem) if re.search(r"\d", n)} for x in (first, second)]
    if all(codes) and not codes[0] & codes[1]:
        return False
    same_advice = fold(first.right_action) == fold(second.right_action)
    return (
        _disagree_on_a_figure(first.right_action, second.right_action)
        or (
            same_advice
            and _disagree_on_a_figure(first.problem, second.problem)
            and _masked_overlap(quantities.PATTERN, first.problem, second.problem) > 0.99
        )
        or _opposes(first, second)
    )


def look_alike(first: Lesson, second: Lesson, nearness: Nearness) -> bool:
    """Whether they may say the same, in any layer. No ground to merge: Japan looks like Korea."""
    for field in ("problem", "right_action"):
        ours, theirs = (_specifics(getattr(lesson, field)) for lesson in (first, second))
        if ours - theirs and theirs - ours:
            return False
    if _opposes(first, second):
        return False
    if first.tool and second.tool and fold(first.tool) != fold(second.tool):
        return False
    same_problem = wording_overlap(first.problem, second.problem)
    same_advice = wording_overlap(first.right_action, second.right_action)
    return (
        same_problem >= SAME_WORDS
        or nearness.situation >= (RELATED_MEANING if same_advice >= 0.9 else SAME_MEANING)
    ) and (same_advice >= SAME_WORDS or nearness.advice >= SAME_MEANING)


def name_the_same_case(first: Lesson, second: Lesson) -> bool:
    """One problem has all the words of the other, so that no name or figure was swapped."""
    ours, theirs = (keywords(lesson.problem).keys() for lesson in (first, second))
    is_nested = ours <= theirs or theirs <= ours
    return is_nested and wording_overlap(first.problem, second.problem) >= RELATED_WORDS


def rewords(first: Lesson, second: Lesson) -> bool:
    """The same case and nearly the same advice, word for word."""
    return (
        name_the_same_case(first, second)
        and wording_overlap(first.right_action, second.right_action) >= SAME_WORDS
        and look_alike(first, second, Nearness(situation=1.0))
    )


def may_correct(first: Lesson, second: Lesson) -> bool:
    """The same case and the same tool, but other advice: one of the two may be wrong."""
    ours, theirs = (identifiers(f"{x.right_action} {x.tool or ''}") for x in (first, second))
    return (
        first.domain == second.domain
        and bool(ours & theirs)
        and name_the_same_case(first, second)
        and not rewords(first, second)
    )


def _specifics(text: str) -> set[str]:
    """Figures and names, on which embeddings are blind."""
    other_numbers = re.findall(r"\d+", quantities.PATTERN.sub(" ", fold(text)))
    return {*map(str, quantities.in_text(text)), *identifiers(text), *other_numbers}
