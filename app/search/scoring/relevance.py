"""Turns features into relevance: one function, whichever index proposed the candidates.

A weighted sum of its features is a candidate's `fit`. Its relevance comes from that fit, from how
it stands among the other candidates, and from its counter-examples.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from app.kit.terms import identifiers
from app.kit.text import fold
from app.search.scoring.features import Candidate, Features, Meaning, measure, same_situation
from app.search.scoring.situation import Situation

Weights = Mapping[str, Mapping[str, float]]

# Written by benchmarks/fit_relevance.py: one set for "meaning", and one for "words" alone.
WEIGHTS: Mapping[str, Weights] = json.loads(
    Path(__file__).with_name("weights.json").read_text(encoding="utf-8")
)
NAMED_RELEVANCE = 0.9
# The best two rivals may apply as well. The next ones show how well lessons fit by chance.
CROWD = slice(2, 8)
# The fit of an unrelated lesson. It stands in for the rivals that a small store lacks.
UNRELATED = 2.0


class Relevance(NamedTuple):
    score: float
    features: Features
    ruled_out: bool = False


def score(
    situation: Situation, candidates: Sequence[Candidate], meaning: Meaning | None
) -> list[Relevance]:
    """Relevance from 0 to 1 for each candidate; by words alone when there is no `meaning`."""
    running = [i for i, c in enumerate(candidates) if not is_ruled_out(situation, c)]
    rivals = [candidates[i] for i in running]
    features = measure(situation, rivals, meaning)
    judged = judge(situation, rivals, features, WEIGHTS["meaning" if meaning else "words"])
    by_position = dict(zip(running, judged, strict=True))
    return [by_position.get(i, Relevance(0.0, {}, ruled_out=True)) for i in range(len(candidates))]


def judge(
    situation: Situation,
    candidates: Sequence[Candidate],
    features: Sequence[Features],
    weights: Weights,
) -> list[Relevance]:
    rows = compared(features, candidates, weights["fit"]) if candidates else []
    results = []
    for candidate, row in zip(candidates, rows, strict=True):
        logit = _weighted(row | {"bias": 1}, weights["gate"])
        least = NAMED_RELEVANCE if _is_named(situation, candidate) else 0.0
        results.append(Relevance(max((1 + math.tanh(logit / 2)) / 2, least), row))
    return results


def _weighted(features: Features, weights: Mapping[str, float]) -> float:
    return sum(features[name] * weight for name, weight in weights.items())


def compared(
    rows: Sequence[Features], candidates: Sequence[Candidate], weights: Mapping[str, float]
) -> list[Features]:
    """The features, with each candidate's fit and how it stands among the others."""
    fits = [_weighted(row, weights) for row in rows]
    best = candidates[fits.index(max(fits))]
    rivals = [
        max(fit, UNRELATED)
        for fit, other in zip(fits, candidates, strict=True)
        if other is not best and not same_situation(best, other)
    ]
    crowd = fmean((sorted(rivals, reverse=True) + [UNRELATED] * CROWD.stop)[CROWD])
    # In a store of a few lessons, no crowd shows that the best one is only on a near subject.
    alone = max(CROWD.stop - len(rivals), 0) / CROWD.stop
    results = []
    for row, fit in zip(rows, fits, strict=True):
        standing = {"behind": max(fits) - fit, "alone": alone}
        # Hints make a lesson fit more of its subject, so for a hinted one both say more.
        with_hints = {f"{name}_with_hints": x * row["hints"] for name, x in standing.items()}
        results.append(row | {"fit": fit, "crowd": crowd} | standing | with_hints)
    return results


def _is_among(request: str, texts: Sequence[str]) -> bool:
    return fold(request) in map(fold, texts)


def _is_named(situation: Situation, candidate: Candidate) -> bool:
    """The request is one of the lesson's triggers, or names its error code or tool."""
    if _is_among(situation.request, candidate.phrases):
        return True
    if not (asked := situation.identifiers):
        return False
    # Advice is full of names like order_id, so there only a code counts, or a name asked alone.
    telling = {name for name in asked if re.search(r"\d", name) or name == fold(situation.request)}
    return bool(
        asked & identifiers(candidate.phrases[0]) or telling & identifiers(candidate.advice)
    )


def is_ruled_out(situation: Situation, candidate: Candidate) -> bool:
    """The request was called irrelevant to this lesson, or is about ERR_4013 and not ERR_4012."""
    if _is_among(situation.request, candidate.counter_examples):
        return True
    if not (asked := situation.identifiers):
        return False
    named = identifiers(candidate.phrases[0])
    siblings = _families(asked) & _families(named)
    return bool(siblings) and not asked & (named | identifiers(candidate.advice))


def _families(names: set[str]) -> set[str]:
    """Codes with their digits masked. Long numbers name an order or a ticket, not a kind."""
    return {re.sub(r"\d", "#", name) for name in names if 0 < sum(map(str.isdigit, name)) <= 5}
