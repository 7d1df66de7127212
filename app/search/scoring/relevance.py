"""Turns features into relevance: one function, whichever index proposed the candidates."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app.adapters.vectors import Matrix
from app.kit.terms import analyse
from app.search.scoring.features import Candidate, Meaning, measure

# Written by benchmarks/fit_relevance.py.
WEIGHTS = json.loads(Path(__file__).with_name("weights.json").read_text(encoding="utf-8"))
NAMED_RELEVANCE = 0.9

Weights = dict[str, dict[str, float]]


class Relevance(NamedTuple):
    score: float
    # How sure we are that the best candidate applies. The floor is held against this.
    certainty: float
    # Of all the candidates that were scored together, this one being `row`.
    measured: Mapping[str, Matrix]
    row: int = 0

    @property
    def features(self) -> dict[str, float]:
        return {name: float(values[self.row]) for name, values in self.measured.items()}

    def discounted(self, factor: float) -> "Relevance":
        return self._replace(score=self.score * factor, certainty=self.certainty * factor)


def combine(features: Mapping[str, Matrix], weights: Weights) -> tuple[float, list[float]]:
    """How sure it is that the best candidate applies, and each one's odds against the best."""
    ranks = np.dot(list(weights["rank"].values()), [features[name] for name in weights["rank"]])
    best = int(ranks.argmax())
    logit = sum(
        weight * (1 if name == "bias" else float(features[name][best]))
        for name, weight in weights["gate"].items()
    )
    return (1 + math.tanh(logit / 2)) / 2, np.exp(ranks - ranks[best]).tolist()


def score(query: str, candidates: Sequence[Candidate], meaning: Meaning | None) -> list[Relevance]:
    """Relevance from 0 to 1 for each candidate; by words alone when there is no `meaning`."""
    folded, asked = analyse(query).folded, _identifiers(query)
    ruled_out = [_is_ruled_out(folded, asked, candidate) for candidate in candidates]
    results = [Relevance(0.0, 0.0, {})] * len(candidates)
    running = [i for i, out in enumerate(ruled_out) if not out]
    if not running:
        return results
    features = measure(query, [candidates[i] for i in running], meaning)
    certainty, odds = combine(features, WEIGHTS["meaning" if meaning else "words"])
    for row, i in enumerate(running):
        least = NAMED_RELEVANCE if _is_named(folded, asked, candidates[i]) else 0.0
        results[i] = Relevance(
            max(certainty * odds[row], least), max(certainty, least), features, row
        )
    return results


def _identifiers(text: str) -> set[str]:
    return set(analyse(text).identifiers)


def _is_among(folded: str, texts: Sequence[str]) -> bool:
    return bool(texts) and folded in [analyse(text).folded for text in texts]


def _is_named(folded: str, asked: set[str], candidate: Candidate) -> bool:
    """The query is one of the lesson's triggers, or names its error code or tool."""
    if _is_among(folded, candidate.phrases):
        return True
    if not asked:
        return False
    # Advice is full of names like order_id, so there only a code counts, or a name asked alone.
    telling = {name for name in asked if re.search(r"\d", name) or name == folded}
    return bool(
        asked & _identifiers(candidate.phrases[0]) or telling & _identifiers(candidate.advice)
    )


def _is_ruled_out(folded: str, asked: set[str], candidate: Candidate) -> bool:
    """The query was called irrelevant to this lesson, or asks for ERR_4013 and not ERR_4012."""
    if _is_among(folded, candidate.counter_examples):
        return True
    if not asked:
        return False
    named = _identifiers(candidate.phrases[0])
    siblings = _families(asked) & _families(named)
    return bool(siblings) and not asked & (named | _identifiers(candidate.advice))


def _families(names: set[str]) -> set[str]:
    """Codes with their digits masked. Long numbers name an order or a ticket, not a kind."""
    return {re.sub(r"\d", "#", name) for name in names if 0 < sum(map(str.isdigit, name)) <= 5}
