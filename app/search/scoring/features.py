"""What can be measured about a situation and the lessons near it. Pure arithmetic."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice
from math import log, log1p
from typing import NamedTuple

import numpy as np

from app.adapters.vectors import Matrix, unit
from app.kit.terms import cosine
from app.kit.text import is_chinese
from app.kit.words import Words, words
from app.search.scoring.calibration import Calibration
from app.search.scoring.situation import Situation

CANDIDATES = 12
# A match on one sentence of many is a little more likely to be chance.
SENTENCE_DISCOUNT = 0.85
# A counter-example starts to count when it is this little further off than the nearest phrase.
COUNTER_MARGIN = 0.15
# Beside the tool that is about to be called, one that is merely on offer says little.
ON_OFFER = 0.05
SAME_WORDS = 0.75

Features = dict[str, float]


class Candidate(NamedTuple):
    # The problem first, then the other triggers.
    phrases: Sequence[str]
    right_action: str
    # The wrong action and the tool.
    details: str = ""
    counter_examples: Sequence[str] = ()
    # How many of the phrases came from feedback.
    learned: int = 0
    guards: Collection[str] = ()

    @property
    def advice(self) -> str:
        return f"{self.right_action} {self.details}"


@dataclass
class Meaning:
    """Vectors by text, with the calibration that makes them comparable."""

    vectors: Mapping[str, Matrix]
    calibration: Calibration

    def centred(self, texts: Collection[str]) -> Matrix:
        vectors = np.array([self.vectors[text] for text in texts])
        return self.calibration.centre(vectors, list(map(is_chinese, texts)))

    def cosine(self, first: str, second: str) -> float:
        """On the calibrated scale; 0 if either text has no vector."""
        if first not in self.vectors or second not in self.vectors:
            return 0.0
        chinese = [is_chinese(first), is_chinese(second)]
        return self.calibration.cosine(self.vectors[first], self.vectors[second], chinese)


def blend(vectors: Matrix, situation: Situation) -> Matrix:
    """One vector for the situation, from those of its passages."""
    return unit(np.array(list(situation.passages.values()), np.float32) @ vectors)


def measure(
    situation: Situation, candidates: Sequence[Candidate], meaning: Meaning | None
) -> list[Features]:
    """Each candidate's features. Without a `meaning`, only those that need no embeddings."""
    rows = _by_words(situation.words, candidates)
    asked_in_chinese = is_chinese(situation.request)
    for row, candidate in zip(rows, candidates, strict=True):
        row["guard"] = _guard(situation, candidate.guards)
        # The more hints of a kind, the more likely one is near by chance.
        row["hints"] = log(max(len(candidate.phrases) - candidate.learned, 1))
        row["learned"] = log1p(candidate.learned)
        row["counter_examples"] = log1p(len(candidate.counter_examples))
        # A blend of several turns is less near to any lesson than one message is.
        row["turns"] = log(sum(situation.passages.values()))
        row["other_language"] = float(asked_in_chinese not in map(is_chinese, candidate.phrases))
    if meaning and candidates:
        asked = blend(meaning.centred(situation.passages), situation)[None]
        if situation.sentences:
            asked = np.vstack([asked, SENTENCE_DISCOUNT * meaning.centred(situation.sentences)])
        for row, more in zip(rows, _by_meaning(asked, candidates, meaning), strict=True):
            row |= more
    return rows


def _guard(situation: Situation, guards: Collection[str]) -> float:
    if situation.tool_call and situation.tool_call.name in guards:
        return 1.0
    return 0.0 if situation.tools.isdisjoint(guards) else ON_OFFER


def _by_words(asked: Words, candidates: Sequence[Candidate]) -> list[Features]:
    in_phrases = [
        {word for text in c.phrases for word in asked.keys() & words(text).keys()}
        for c in candidates
    ]
    holders = Counter(word for shared in in_phrases for word in shared)

    def evidence(shared: Collection[str]) -> float:
        """A word counts less the more candidates have it: it can't tell them apart."""
        telling = (
            log((CANDIDATES + 2) / (holders[word] + 1), CANDIDATES / 2 + 1) for word in shared
        )
        return log1p(sum((asked[w] * x) ** 2 for w, x in zip(shared, telling, strict=True)))

    rows = []
    for candidate, shared in zip(candidates, in_phrases, strict=True):
        nearest = max(cosine(asked, words(text)) for text in candidate.phrases)
        counters = [cosine(asked, words(text)) for text in candidate.counter_examples]
        rows.append(
            {
                "words": evidence(shared),
                "advice_words": evidence(asked.keys() & words(candidate.advice).keys() - shared),
                "wording": nearest,
                "counter_words": _against(counters, nearest),
            }
        )
    return rows


def _by_meaning(asked: Matrix, candidates: Sequence[Candidate], meaning: Meaning) -> list[Features]:
    """All the candidates' texts go into one matrix: a call to NumPy costs more than its arithmetic."""

    def nearness(vectors: Matrix) -> list[float]:
        return list(meaning.calibration.rescale((asked @ vectors.T).max(axis=0)).tolist())

    phrases = meaning.centred([text for c in candidates for text in c.phrases])
    starts = list(accumulate((len(c.phrases) for c in candidates[:-1]), initial=0))
    centres = nearness(unit(np.add.reduceat(phrases, starts)))
    others = [text for c in candidates for text in (c.right_action, *c.counter_examples)]
    of_phrases, of_others = nearness(phrases), iter(nearness(meaning.centred(others)))
    return [
        {
            "meaning": centre,
            "advice_meaning": next(of_others),
            "counter_meaning": _against(
                list(islice(of_others, len(c.counter_examples))),
                max(of_phrases[start : start + len(c.phrases)]),
            ),
        }
        for c, start, centre in zip(candidates, starts, centres, strict=True)
    ]


def _against(counter_examples: Sequence[float], nearest_phrase: float) -> float:
    return max([0.0, *(x - nearest_phrase + COUNTER_MARGIN for x in counter_examples)])


def same_situation(first: Candidate, second: Candidate) -> bool:
    return cosine(words(first.phrases[0]), words(second.phrases[0])) >= SAME_WORDS
