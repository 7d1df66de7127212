"""Asks the indexes for candidates, checks them against the database and scores them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from app.access.actor import Actor
from app.providers.embeddings import EmbeddingsUnavailable
from app.providers.index import Filter, IndexUnavailable, Vector
from app.providers.reranker import RerankerUnavailable
from app.providers.vectors import Matrix
from app.retrieval import scoring
from app.retrieval.features import CANDIDATES, Candidate, Meaning, prepare
from app.retrieval.follower import Follower, domain_field, shelf
from app.retrieval.query_embedding import QueryEmbedding
from app.retrieval.selection import Match
from app.retrieval.terms import keywords
from app.runtime import Runtime

BY_KEYWORD = 3
WIDER_SEARCH = 10
# A match on one sentence of many is a little more likely to be chance.
SENTENCE_DISCOUNT = 0.85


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


@dataclass
class Search:
    """One query, embedded once, that can be put to several scopes."""

    rt: Runtime
    actor: Actor
    query: str
    # What was missing, in words for the caller.
    degraded: list[str] = field(default_factory=list)
    # Used if it is the embedding of this very query, by the model that serves now.
    begun: QueryEmbedding | None = None

    def __post_init__(self) -> None:
        self.space = self.rt.indexer.space
        if not self.begun or (self.begun.space, self.begun.query) != (self.space, self.query):
            self.begun = QueryEmbedding(self.space, self.query)
        self.windows = self.begun.windows
        self._embedding = self.begun.vectors
        self.rt.indexer.catch_up(self.actor.workspace_id, self.actor.revision)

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
        # Done while the embedding is under way.
        found = self.load(alike)
        prepare([window])
        nearest = []
        if self.vectors:
            nearest = self._propose(
                self.space.follower, self.vectors[window], where, (CANDIDATES - BY_KEYWORD) * width
            )
            found |= self.load([id for id in nearest if id not in found])
        ids = dict.fromkeys(nearest + alike[: CANDIDATES * width - len(nearest)])
        admitted = [id for id in ids if id in found and scope.admits(self.actor, found[id])]
        return [found[id] for id in sorted(admitted[:CANDIDATES])]

    def load(self, ids: list[str]) -> dict[str, Any]:
        return self.space.lessons.load(ids)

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
            match.relevance = match.relevance._replace(score=match.relevance.certainty * share)

    def _score(self, window: str, lessons: Sequence[Any]) -> list[Match]:
        vectors = dict(self.vectors)
        groups: dict[bool, list[tuple[Any, Candidate]]] = {True: [], False: []}
        for lesson in lessons:
            candidate, own = lesson.candidate, lesson.vectors
            # A lesson that still waits for its embedding is matched by its words.
            if embedded := bool(vectors) and len(own.get(lesson.problem, ())) == len(
                vectors[window]
            ):
                vectors |= own
                candidate = candidate.limited_to(own)
            groups[embedded].append((lesson, candidate))
        matches: list[Match] = []
        for embedded, group in groups.items():
            if group:
                members, candidates = zip(*group, strict=True)
                meaning = Meaning(vectors, self.calibration) if embedded else None
                matches += map(Match, members, scoring.score(window, candidates, meaning))
        return matches
