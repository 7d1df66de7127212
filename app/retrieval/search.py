"""Asks the indexes for candidates, checks them against the database and scores them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from app.access.actor import Actor
from app.experiences import triggers
from app.experiences.models import Experience
from app.providers.embeddings import EmbeddingsUnavailable
from app.providers.index import Filter, IndexUnavailable, Vector
from app.providers.vectors import Matrix
from app.retrieval import scoring, vector_cache
from app.retrieval.features import CANDIDATES, Candidate, Meaning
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
        self.vectors: dict[str, Matrix] = {}
        try:
            embedded = self.space.embedder.embed(self.windows)
            self._calibration = self.space.calibration()
            self.vectors = dict(zip(self.windows, embedded, strict=True))
        except EmbeddingsUnavailable as error:
            self.degraded.append(f"Matched by keywords only. {error}")

    def neighbours(self, scope: Scope, window: str) -> list[Any]:
        where = scope.as_filter(self.actor)
        width = WIDER_SEARCH if scope.accepts else 1
        nearest, alike = [], []
        if self.vectors:
            nearest = self._propose(
                self.space.follower, self.vectors[window], where, (CANDIDATES - BY_KEYWORD) * width
            )
        if words := keywords(window):
            alike = self._propose(
                self.rt.indexer.keywords, words, where, CANDIDATES * width - len(nearest)
            )
        if not (ids := list(dict.fromkeys(nearest + alike))):
            return []
        with self.rt.db.quick_read() as connection:
            rows = {
                row.id: row
                for row in connection.execute(_LESSONS, {"ids": ids, "model": self.space.model})
            }
        admitted = [id for id in ids if id in rows and scope.admits(self.actor, rows[id])]
        return [rows[id] for id in sorted(admitted[:CANDIDATES])]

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
        return list(best.values())

    def _score(self, window: str, lessons: Sequence[Any]) -> list[Match]:
        vectors = dict(self.vectors)
        groups: dict[bool, list[tuple[Any, Candidate]]] = {True: [], False: []}
        for lesson in lessons:
            phrases, against = triggers.phrases(lesson), triggers.counter_examples(lesson)
            own = vector_cache.unpack(lesson.packed, phrases + against) if self.vectors else {}
            # A lesson that still waits for its embedding is matched by its words.
            if embedded := lesson.problem in own:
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
                meaning = Meaning(vectors, self._calibration) if embedded else None
                matches += map(Match, rows, scoring.score(window, candidates, meaning))
        return matches
