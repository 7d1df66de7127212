"""What can be measured about a query and the lessons near it. Pure arithmetic."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import log1p
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from app.adapters.vectors import Matrix
from app.kit.terms import TERM, AnalysedText, analyse
from app.search.scoring.calibration import Calibration

CANDIDATES = 12
# Stands in for the rivals that a small store lacks.
UNRELATED = 0.15
RIVALS = 5
MIN_SITUATIONS = 9
SAME_SITUATION = 0.9
_TERMS = np.dtype([("id", "=u4"), ("weight", "=f4")])


class Features(Mapping[str, Matrix]):
    """Each is worked out when it is first read, since not every score uses all of them."""

    def __init__(self, recipes: dict[str, Callable[[], ArrayLike]]) -> None:
        self._recipes = recipes
        self._values: dict[str, Matrix] = {}

    def __getitem__(self, name: str) -> Matrix:
        if name not in self._values:
            self._values[name] = np.asarray(self._recipes[name](), np.float32)
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._recipes)

    def __len__(self) -> int:
        return len(self._recipes)


class Candidate(NamedTuple):
    # The problem first, then the other triggers.
    phrases: Sequence[str]
    counter_examples: Sequence[str]
    learned: int
    advice: str

    def limited_to(self, texts: Collection[str]) -> "Candidate":
        if len(texts) == len(self.phrases) + len(self.counter_examples):
            return self
        return self._replace(
            phrases=[text for text in self.phrases if text in texts],
            counter_examples=[text for text in self.counter_examples if text in texts],
        )


@dataclass(frozen=True)
class Meaning:
    """A vector for the query and for every phrase and counter-example."""

    vectors: dict[str, Matrix]
    calibration: Calibration


def _term_matrix(texts: Sequence[AnalysedText]) -> Matrix:
    """A row for each text, and a column for each term that any of them has."""
    found = np.frombuffer(b"".join([text.terms for text in texts]), _TERMS)
    rows = np.arange(len(texts)).repeat([len(text.terms) // TERM.size for text in texts])
    ids = found["id"].copy()
    ids.sort()
    vocabulary = ids[1:][ids[1:] != ids[:-1]]
    matrix = np.zeros((len(texts), len(vocabulary) + 1), np.float32)
    matrix[rows, vocabulary.searchsorted(found["id"], "right")] = found["weight"]
    return matrix


def _membership(groups: Sequence[Sequence[str]], position: dict[str, int]) -> Matrix:
    matrix = np.zeros((len(groups), len(position)), np.float32)
    for row, texts in enumerate(groups):
        for text in texts:
            matrix[row, position[text]] = 1
    return matrix


def _cosines(products: Matrix) -> Matrix:
    """From the dot products of some vectors with one another."""
    lengths = np.sqrt(np.maximum(products.diagonal(), 1e-18))
    return np.asarray(products / lengths / lengths[:, None], np.float32)


def measure(query: str, candidates: Sequence[Candidate], meaning: Meaning | None) -> Features:
    """One value of each feature for each candidate.

    Nothing here depends on the rest of the store, so a score means the same at any size.
    """
    texts = list(dict.fromkeys([t for c in candidates for t in (*c.phrases, *c.counter_examples)]))
    position = {text: i for i, text in enumerate(texts)}
    count, lessons = len(texts), len(candidates)
    # The query follows the texts, and is one more group after the lessons.
    groups = np.zeros((lessons + 1, count + 1), np.float32)
    groups[-1, -1] = 1
    groups[:-1, :-1] = positive = _membership([c.phrases for c in candidates], position)

    ready = list(map(analyse, [*texts, query, *[c.advice for c in candidates]]))
    counts = _term_matrix(ready)
    asked, own = counts[count], positive @ counts[:count]
    mentions = np.sign(own + counts[count + 1 :])
    holders = mentions.sum(axis=0)
    # A word that all the neighbours share can't tell them apart.
    rarity = np.log((CANDIDATES + 2) / (np.minimum(holders, CANDIDATES) + 1))
    words = counts[: count + 1] * rarity
    wording = _cosines(words @ words.T)

    def among_centres(similarity: Matrix) -> Matrix:
        """The cosines of the lessons' mean phrases and the query."""
        return _cosines(groups @ similarity @ groups.T)

    if meaning:
        vectors = meaning.calibration.centre(
            np.array([meaning.vectors[text] for text in (*texts, query)]),
            [text.chinese for text in ready[: count + 1]],
        )
        cosines = vectors @ vectors.T
        closeness, centres = map(meaning.calibration.rescale, (cosines, among_centres(cosines)))
    else:
        closeness, centres = wording, among_centres(wording)
    centre, centres = centres[-1, :-1], centres[:-1, :-1]
    nearest = (positive * closeness[-1, :-1]).max(axis=1)
    nearest_words = (positive * wording[-1, :-1]).max(axis=1)

    twins = (centres >= SAME_SITUATION) & (_cosines(own @ own.T) >= 0.6)
    twins.flat[:: lessons + 1] = True
    alike = twins.sum(axis=1)
    # Imagined unrelated lessons fill the neighbourhood, so a store of one looks like a store of many.
    vacant = max(MIN_SITUATIONS - round(sum([1 / n for n in alike.tolist()])), 0)
    all_parts = _parts(0.7 * closeness + 0.3 * wording, vacant)
    parts = all_parts[vacant:]

    blend = 0.35 * (centre + nearest) + 0.3 * nearest_words
    rivals = sorted([*blend[~twins[blend.argmax()]].tolist(), *[UNRELATED] * RIVALS])[-RIVALS:]
    learned = [log1p(c.learned) for c in candidates]
    counter = against = np.zeros(lessons, np.float32)
    if any(c.counter_examples for c in candidates):
        negative = _membership([c.counter_examples for c in candidates], position)
        nearer = (negative * closeness[-1, :-1]).max(axis=1) - nearest
        counter, against = negative.any(axis=1) * np.maximum(nearer + 0.1, 0), negative @ parts
    return Features(
        {
            # Meaning: the query against the lesson's mean phrase, and against its nearest one.
            "centre": lambda: centre,
            "nearest": lambda: nearest,
            # Words: those in common, and those of the query that only other lessons have.
            "words": lambda: np.sqrt(among_centres(wording)[-1, :-1]),
            "covered": lambda: np.log1p(mentions @ words[-1] ** 2 / 6),
            "missed": lambda: np.log1p(
                (1 - mentions) @ (asked**2 * (holders > 0) / np.maximum(holders, 1))
            ),
            "length": lambda: [log1p(ready[position[c.phrases[0]]].size) for c in candidates],
            # The neighbourhood: a lesson near everything, or among close rivals, proves less.
            "share": lambda: np.sign(twins @ positive) @ parts,
            "explained": lambda: [sum(all_parts.tolist())] * lessons,
            "hub": lambda: (
                ((centres * ~twins).sum(axis=1) + UNRELATED * (vacant + 1))
                / (lessons + vacant + 1 - alike)
            ),
            "crowd": lambda: [sum(rivals) / RIVALS] * lessons,
            # Feedback: more triggers mean more chance matches, so the bar rises with them.
            "learned": lambda: learned,
            "taught": lambda: [sum(learned) / lessons] * lessons,
            "counter": lambda: counter,
            "against": lambda: against,
        }
    )


def _parts(similarity: Matrix, vacant: int) -> Matrix:
    """Kernel regression rebuilds the last text from the others; each gets its part in that."""
    size = vacant + len(similarity)
    padded = np.full((size, size), 0.7 * UNRELATED, np.float32)
    padded[vacant:, vacant:] = similarity
    kernel = np.exp(2 * padded - 2)
    kernel.flat[:: size + 1] = 1.2
    return np.asarray(np.linalg.solve(kernel[:-1, :-1], kernel[-1, :-1]), np.float32)
