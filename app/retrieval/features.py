"""What can be measured about a query and the lessons near it. Pure arithmetic."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from app.providers.vectors import Matrix, unit
from app.retrieval.calibration import Calibration
from app.retrieval.terms import terms
from app.text import is_chinese

CANDIDATES = 12
# Stands in for the rivals that a small store lacks.
UNRELATED = 0.15
RIVALS = 5
MIN_SITUATIONS = 9
SAME_SITUATION = 0.9

Features = dict[str, Matrix]


@dataclass(frozen=True)
class Candidate:
    # The problem first, then the other triggers.
    phrases: Sequence[str]
    counter_examples: Sequence[str]
    learned: int
    advice: str


@dataclass(frozen=True)
class Meaning:
    """A vector for the query and for every phrase and counter-example."""

    vectors: dict[str, Matrix]
    calibration: Calibration


@lru_cache(maxsize=20_000)
def _prepared(text: str) -> tuple[NDArray[np.uint32], Matrix, bool]:
    weights = terms(text)
    ids = np.fromiter(weights, np.uint32, len(weights))
    return ids, np.fromiter(weights.values(), np.float32, len(weights)), is_chinese(text)


def prepare(texts: Iterable[str]) -> None:
    """Do ahead of time what `measure` would do for these texts."""
    for text in texts:
        _prepared(text)


def _term_matrix(texts: Sequence[str]) -> Matrix:
    ids, weights, _ = zip(*map(_prepared, texts), strict=True)
    vocabulary, columns = np.unique(np.concatenate(ids), return_inverse=True)
    matrix = np.zeros((len(texts), len(vocabulary)), np.float32)
    rows = np.repeat(np.arange(len(texts)), [len(row) for row in ids])
    matrix[rows, columns] = np.concatenate(weights)
    return matrix


def _membership(groups: Sequence[Sequence[str]], position: dict[str, int]) -> Matrix:
    matrix = np.zeros((len(groups), len(position)), np.float32)
    rows = [row for row, texts in enumerate(groups) for _ in texts]
    matrix[rows, [position[text] for texts in groups for text in texts]] = 1
    return matrix


def measure(query: str, candidates: Sequence[Candidate], meaning: Meaning | None) -> Features:
    """One value of each feature for each candidate.

    Nothing here depends on the rest of the store, so a score means the same at any size.
    """
    texts = list(dict.fromkeys(t for c in candidates for t in (*c.phrases, *c.counter_examples)))
    position = {text: i for i, text in enumerate(texts)}
    positive = _membership([c.phrases for c in candidates], position)
    negative = _membership([c.counter_examples for c in candidates], position)
    count = len(texts)

    counts = _term_matrix([*texts, query, *(c.advice for c in candidates)])
    asked = counts[count]
    mentions = (positive @ counts[:count] + counts[count + 1 :]) > 0
    holders = mentions.sum(axis=0, dtype=np.float32)
    # A word that all the neighbours share can't tell them apart.
    rarity = np.log((CANDIDATES + 2) / (np.minimum(holders, CANDIDATES) + 1))
    words = unit(counts[: count + 1] * rarity)
    wording = words @ words.T

    chinese = [_prepared(text)[2] for text in (*texts, query)]
    if meaning:
        vectors = meaning.calibration.centre(
            np.array([meaning.vectors[text] for text in (*texts, query)]), chinese
        )
        cosines = vectors @ vectors.T
    else:
        cosines = wording

    def rescale(values: Matrix) -> Matrix:
        return meaning.calibration.rescale(values) if meaning else values

    def to_centres(similarity: Matrix) -> tuple[Matrix, Matrix]:
        """How near the query is to each lesson's mean phrase, and those to one another."""
        between = positive @ similarity[:count, :count] @ positive.T
        lengths = np.sqrt(np.maximum(between.diagonal(), 1e-9))
        return positive @ similarity[count, :count] / lengths, between / np.outer(lengths, lengths)

    centre, centres = map(rescale, to_centres(cosines))
    centre_words, _ = to_centres(wording)
    closeness = rescale(cosines[count, :count])
    nearest = (positive * closeness).max(axis=1)
    nearest_words = (positive * wording[count, :count]).max(axis=1)
    covered = mentions @ (asked * rarity) ** 2
    plain = unit(positive @ counts[:count])
    twins = (centres >= SAME_SITUATION) & (plain @ plain.T >= 0.6) | np.eye(len(centre), dtype=bool)
    # Imagined unrelated lessons fill the neighbourhood, so a store of one looks like a store of many.
    vacant = max(MIN_SITUATIONS - round(float((1 / twins.sum(axis=1)).sum())), 0)

    # Kernel regression rebuilds the query from the phrases; each lesson gets its phrases' part.
    similarity = np.full((vacant + count + 1,) * 2, 0.7 * UNRELATED, np.float32)
    similarity[vacant:, vacant:] = 0.7 * rescale(cosines) + 0.3 * wording
    kernel = np.exp(2 * (similarity - 1))
    np.fill_diagonal(kernel, 1.2)
    all_parts = np.linalg.solve(kernel[:-1, :-1], kernel[-1, :-1])
    parts = all_parts[vacant:]

    blend = 0.35 * (centre + nearest) + 0.3 * nearest_words
    rivals = np.sort(np.concatenate([blend[~twins[blend.argmax()]], [UNRELATED] * RIVALS]))[::-1]
    learned = np.log1p([c.learned for c in candidates])
    everywhere = np.ones_like(centre)
    return {
        # Meaning: the query against the lesson's mean phrase, and against its nearest one.
        "centre": centre,
        "nearest": nearest,
        # Words: those in common, and those of the query that only other lessons have.
        "words": np.sqrt(np.maximum(centre_words, 0)),
        "covered": np.log1p(covered / 6),
        "missed": np.log1p(~mentions @ (asked**2 * (holders > 0) / np.maximum(holders, 1))),
        "length": np.log1p((counts[[position[c.phrases[0]] for c in candidates]] ** 2).sum(axis=1)),
        # The neighbourhood: a lesson near everything, or among close rivals, proves less.
        "share": ((twins @ positive) > 0) @ parts,
        "explained": everywhere * all_parts.sum(),
        "hub": ((centres * ~twins).sum(axis=1) + UNRELATED * (vacant + 1))
        / ((~twins).sum(axis=1) + vacant + 1),
        "crowd": everywhere * rivals[:RIVALS].mean(),
        # Feedback: more triggers mean more chance matches, so the bar rises with them.
        "learned": learned,
        "taught": everywhere * learned.mean(),
        "counter": negative.any(axis=1)
        * np.maximum((negative * closeness).max(axis=1) - nearest + 0.1, 0),
        "against": negative @ parts,
    }
