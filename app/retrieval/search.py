"""Asks the indexes for candidates, checks them against the database and scores them."""

import re
from collections import namedtuple
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from app.access.actor import Actor
from app.experiences import triggers
from app.experiences.models import Experience
from app.providers.embeddings import EmbeddingsUnavailable
from app.providers.index import Filter, IndexUnavailable, Vector
from app.providers.reranker import RerankerUnavailable
from app.providers.vectors import Matrix
from app.retrieval import scoring, vector_cache
from app.retrieval.features import CANDIDATES, Candidate, Meaning, prepare
from app.retrieval.follower import Follower, domain_field, shelf
from app.retrieval.models import LessonVectors
from app.retrieval.selection import Match
from app.retrieval.terms import keywords
from app.runtime import Runtime
from app.text import estimate_tokens

BY_KEYWORD = 3
WIDER_SEARCH = 10
LONG_MESSAGE_TOKENS = 48
MIN_SENTENCE_TOKENS = 4
# A match on one sentence of many is a little more likely to be chance.
SENTENCE_DISCOUNT = 0.85
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[。？！；\n])")

_LESSONS = (
    sa.select(*triggers.SERVED_COLUMNS, LessonVectors.packed)
    .outerjoin(
        LessonVectors,
        (LessonVectors.experience_id == Experience.id)
        & (LessonVectors.model == sa.bindparam("model")),
    )
    .where(Experience.id.in_(sa.bindparam("ids", expanding=True)))
)


# Its fields are read some hundred times a query, and a tuple's are quicker than a Row's.
_Row = namedtuple("_Row", list(_LESSONS.selected_columns.keys()))  # type: ignore[misc]
_EMBEDDERS = ThreadPoolExecutor(64, thread_name_prefix="embed")


@dataclass(frozen=True)
class Scope:
    kind: str = "lesson"
    statuses: Sequence[str] = ("active",)
    scene: str | None = None
    # None looks in every layer; within the list, None is the general layer.
    domains: Sequence[str | None] | None = None
    # A test that the index can't make. It is put to more candidates than usual.
    accepts: Callable[[Any], bool] | None = None

    def as_filter(self, actor: Actor) -> Filter:
        where = {
            "workspace": [str(actor.workspace_id)],
            "shelf": [shelf(self.kind, status) for status in self.statuses],
        }
        if self.scene:
            where["scene"] = [self.scene]
        if self.domains:
            where["domain"] = [domain_field(domain) for domain in self.domains]
        return where

    def admits(self, actor: Actor, lesson: Any) -> bool:
        return (
            lesson.workspace_id == actor.workspace_id
            and lesson.kind == self.kind
            and lesson.status in self.statuses
            and self.scene in (None, lesson.scene)
            and (not self.domains or lesson.domain in self.domains)
            and (not self.accepts or self.accepts(lesson))
        )


def windows(query: str) -> list[str]:
    """The message and, if it is long, the sentences most likely to hold its question."""
    if estimate_tokens(query) <= LONG_MESSAGE_TOKENS:
        return [query]
    parts = (part.strip() for part in _SENTENCE_END.split(query))
    sentences = [part for part in parts if estimate_tokens(part) > MIN_SENTENCE_TOKENS]
    questions = [sentence for sentence in sentences if sentence.endswith(("?", "？"))]
    return list(dict.fromkeys([query, *questions[-2:], *sentences[-2:], *sentences[:1]]))


@dataclass
class Search:
    """One query, embedded once, that can be put to several scopes."""

    rt: Runtime
    actor: Actor
    query: str
    # What was missing, in words for the caller.
    degraded: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.rt.indexer.catch_up(self.actor.workspace_id, self.actor.revision)
        self.space = self.rt.indexer.space
        self.windows = windows(self.query)
        # Embedding takes most of the time, so the keyword search is done meanwhile.
        self._embedding = _EMBEDDERS.submit(self.space.embedder.embed, self.windows)

    @cached_property
    def vectors(self) -> dict[str, Matrix]:
        """Empty when embeddings are unavailable."""
        try:
            embedded = self._embedding.result()
            self.calibration = self.space.calibration(embedded.shape[1])
        except EmbeddingsUnavailable as error:
            self.degraded.append(f"Matched by keywords only. {error}")
            return {}
        return dict(zip(self.windows, embedded, strict=True))

    def neighbours(self, scope: Scope, window: str) -> list[Any]:
        where = scope.as_filter(self.actor)
        width = WIDER_SEARCH if scope.accepts else 1
        words = keywords(window)
        alike = (
            self._propose(self.rt.indexer.keywords, words, where, CANDIDATES * width)
            if words
            else []
        )
        rows = self.load(alike)
        if not self._embedding.done():
            # Lessons near in words are often near in meaning too.
            prepare(
                text
                for row in rows.values()
                for text in (*triggers.all_texts(row), triggers.advice(row))
            )
        nearest = []
        if self.vectors:
            nearest = self._propose(
                self.space.follower, self.vectors[window], where, (CANDIDATES - BY_KEYWORD) * width
            )
            rows |= self.load([id for id in nearest if id not in rows])
        ids = dict.fromkeys(nearest + alike[: CANDIDATES * width - len(nearest)])
        admitted = [id for id in ids if id in rows and scope.admits(self.actor, rows[id])]
        return [rows[id] for id in sorted(admitted[:CANDIDATES])]

    def load(self, ids: list[str]) -> dict[str, Any]:
        if not ids:
            return {}
        with self.rt.db.quick_read() as connection:
            rows = connection.execute(_LESSONS, {"ids": ids, "model": self.space.model}).all()
        return {row[0]: _Row._make(row) for row in rows}

    def _propose(self, follower: Follower, vector: Vector, where: Filter, limit: int) -> list[str]:
        try:
            return follower.index.search(vector, where, limit)
        except IndexUnavailable as error:
            follower.invalidate()
            self.degraded.append(str(error))
            return []

    def matches(self, scope: Scope) -> list[Match]:
        """Each candidate, with its relevance to the part of the message that fits it best."""
        best: dict[str, Match] = {}
        for window in self.windows:
            for match in self._score(window, self.neighbours(scope, window)):
                if window != self.query:
                    match.relevance = match.relevance.discounted(SENTENCE_DISCOUNT)
                known = best.setdefault(match.lesson.id, match)
                if match.relevance.score > known.relevance.score:
                    best[match.lesson.id] = match
        self._rerank(
            [m for m in best.values() if m.relevance.certainty >= self.actor.rules.relevance_floor]
        )
        return list(best.values())

    def _rerank(self, matches: Sequence[Match]) -> None:
        """A reranker's scale is unknown, so it orders the lessons and our floor still decides."""
        if not self.rt.reranker or len(matches) < 2:
            return
        try:
            scores = self.rt.reranker.scores(
                self.query, [f"{m.lesson.problem}\n{m.lesson.right_action}" for m in matches]
            )
        except RerankerUnavailable as error:
            self.degraded.append(str(error))
            return
        for match, score in zip(matches, scores, strict=True):
            share = (score + 1e-9) / (max(scores) + 1e-9)
            match.relevance = replace(match.relevance, score=match.relevance.certainty * share)

    def _score(self, window: str, lessons: Sequence[Any]) -> list[Match]:
        vectors = dict(self.vectors)
        groups: dict[bool, list[tuple[Any, Candidate]]] = {True: [], False: []}
        for lesson in lessons:
            phrases, against = triggers.phrases(lesson), triggers.counter_examples(lesson)
            own = vector_cache.unpack(lesson.packed, phrases + against) if self.vectors else {}
            # A lesson that still waits for its embedding is matched by its words.
            if (
                embedded := lesson.problem in own
                and own[lesson.problem].shape == vectors[window].shape
            ):
                vectors |= own
                phrases, against = ([t for t in texts if t in own] for texts in (phrases, against))
            candidate = Candidate(
                phrases, against, triggers.taught(lesson), triggers.advice(lesson)
            )
            groups[embedded].append((lesson, candidate))
        matches: list[Match] = []
        for embedded, group in groups.items():
            if group:
                rows, candidates = zip(*group, strict=True)
                meaning = Meaning(vectors, self.calibration) if embedded else None
                matches += map(Match, rows, scoring.score(window, candidates, meaning))
        return matches
