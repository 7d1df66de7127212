"""The half of search that reads: it asks the indexes, checks the database and scores."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from app.adapters.embeddings.embedder import EmbeddingsUnavailable
from app.adapters.index.interface import Filter, IndexUnavailable, Vector
from app.adapters.reranker import Reranker, RerankerUnavailable
from app.adapters.vectors import Matrix
from app.core.lessons import triggers
from app.core.lessons.models import Lesson
from app.core.runs.models import Decision
from app.core.workspaces.actor import Actor
from app.kit.database.engine import Database
from app.kit.terms import keywords
from app.kit.text import estimate_tokens
from app.search import backlog, stored_vectors
from app.search.embedding_model import EmbeddingModel
from app.search.generations import Generation
from app.search.scope import Scope
from app.search.scoring import relevance
from app.search.scoring.features import CANDIDATES, Candidate, Meaning
from app.search.scoring.relevance import Relevance
from app.search.stored_vectors import EmbeddedLesson
from app.search.sync import IndexSync

BY_KEYWORD = 3
WIDER_SEARCH = 10
# A search waits for a change until it has been queued for this long.
CATCH_UP_SECONDS = 2
BEHIND = "Some lessons are still being indexed and may be missing. /readyz says when that is done."
# A match on one sentence of many is a little more likely to be chance.
SENTENCE_DISCOUNT = 0.85
LONG_MESSAGE_TOKENS = 48
MIN_SENTENCE_TOKENS = 4
_SENTENCE_END = re.compile(r"(?<=[.?!])\s+|(?<=[。？！；\n])")


@dataclass
class Match:
    lesson: Lesson
    relevance: Relevance
    # Serving sets it: "served", or why not.
    decision: Decision = "not_relevant"


@dataclass(frozen=True)
class Searcher:
    db: Database
    # The generation of indexes that serves at this moment.
    live: Callable[[], Generation]
    reranker: Reranker | None = None

    @property
    def model(self) -> EmbeddingModel:
        return self.live().model

    def search(self, actor: Actor, query: str) -> "Search":
        return Search(self, actor, query)


def windows(query: str) -> list[str]:
    """The message and, if it is long, the sentences most likely to hold its question."""
    if estimate_tokens(query) <= LONG_MESSAGE_TOKENS:
        return [query]
    parts = (part.strip() for part in _SENTENCE_END.split(query))
    sentences = [part for part in parts if estimate_tokens(part) > MIN_SENTENCE_TOKENS]
    questions = [sentence for sentence in sentences if sentence.endswith(("?", "？"))]
    return list(dict.fromkeys([query, *questions[-2:], *sentences[-2:], *sentences[:1]]))


class Search:
    """One query, embedded once, that can be put to several scopes."""

    def __init__(self, searcher: Searcher, actor: Actor, query: str) -> None:
        self.actor = actor
        self.query = query
        # What was missing, in words for the caller.
        self.degraded: list[str] = []
        self._db, self._reranker = searcher.db, searcher.reranker
        self._indexes = searcher.live()
        self.model = self._indexes.model
        self._windows = windows(query)

    @cached_property
    def vectors(self) -> dict[str, Matrix]:
        """By text. Empty when embeddings are unavailable."""
        try:
            vectors = dict(zip(self._windows, self.model.embed(self._windows), strict=True))
            self.calibration = self.model.calibration()
        except EmbeddingsUnavailable as error:
            self.degraded.append(f"Matched by keywords only. {error}")
            return {}
        return vectors

    def neighbours(self, scope: Scope, text: str) -> list[EmbeddedLesson]:
        """The candidates for one of the query's texts: the nearest, and a few by keyword."""
        workspace_id = self.actor.workspace_id
        where, width = scope.as_filter(workspace_id), WIDER_SEARCH if scope.accepts else 1
        nearest, alike = [], []
        if self.vectors:
            limit = (CANDIDATES - BY_KEYWORD) * width
            nearest = self._propose(self._indexes.vectors, self.vectors[text], where, limit)
        if words := keywords(text):
            limit = CANDIDATES * width - len(nearest)
            alike = self._propose(self._indexes.keywords, words, where, limit)
        ids = dict.fromkeys(nearest + alike)
        found = self.load(ids)
        admitted = [
            id for id in ids if id in found and scope.admits(workspace_id, found[id].lesson)
        ]
        return [found[id] for id in sorted(admitted[:CANDIDATES])]

    def load(self, ids: Collection[str]) -> dict[str, EmbeddedLesson]:
        return stored_vectors.load(self._db, self.model.name, ids)

    def _propose(self, sync: IndexSync, vector: Vector, where: Filter, limit: int) -> list[str]:
        pending = sync.pending(self.actor.workspace_id, self.actor.revision)
        deadline = min((batch.queued_at for batch in pending), default=0) + CATCH_UP_SECONDS
        is_whole = backlog.wait_for(pending, deadline) and sync.is_reconciled
        try:
            ids = sync.index.search(vector, where, limit)
        except IndexUnavailable as error:
            sync.is_reconciled = False
            self.degraded.append(str(error))
            return []
        if not is_whole:
            self.degraded.append(BEHIND)
        return ids

    def matches(self, scope: Scope) -> list[Match]:
        """Each candidate, with its relevance to the part of the message that fits it best."""
        best: dict[str, Match] = {}
        for window in self._windows:
            for match in self._score(window, self.neighbours(scope, window)):
                if window != self.query:
                    match.relevance = match.relevance.discounted(SENTENCE_DISCOUNT)
                known = best.setdefault(match.lesson.id, match)
                if match.relevance.score > known.relevance.score:
                    best[match.lesson.id] = match
        floor = self.actor.rules.relevance_floor
        self._rerank([match for match in best.values() if match.relevance.certainty >= floor])
        return list(best.values())

    def _rerank(self, matches: Sequence[Match]) -> None:
        """A reranker's scale is unknown, so it orders the lessons and our floor still decides."""
        if not self._reranker or len(matches) < 2:
            return
        try:
            scores = self._reranker.scores(
                self.query, [f"{m.lesson.problem}\n{m.lesson.right_action}" for m in matches]
            )
        except RerankerUnavailable as error:
            self.degraded.append(str(error))
            return
        for match, score in zip(matches, scores, strict=True):
            share = (score + 1e-9) / (max(scores) + 1e-9)
            match.relevance = match.relevance._replace(score=match.relevance.certainty * share)

    def _score(self, window: str, found: Sequence[EmbeddedLesson]) -> list[Match]:
        vectors = dict(self.vectors)
        groups: dict[bool, list[tuple[Lesson, Candidate]]] = {True: [], False: []}
        for item in found:
            lesson, candidate = item.lesson, _candidate(item.lesson)
            # A lesson that still waits for its embedding is matched by its words.
            if embedded := bool(self.vectors) and lesson.problem in item.vectors:
                vectors |= item.vectors
                candidate = candidate.limited_to(item.vectors)
            groups[embedded].append((lesson, candidate))
        matches: list[Match] = []
        for embedded, group in groups.items():
            if group:
                members, candidates = zip(*group, strict=True)
                meaning = Meaning(vectors, self.calibration) if embedded else None
                matches += map(Match, members, relevance.score(window, candidates, meaning))
        return matches


def _candidate(lesson: Lesson) -> Candidate:
    return Candidate(
        triggers.phrases(lesson),
        triggers.counter_examples(lesson),
        triggers.taught(lesson),
        triggers.advice(lesson),
    )
