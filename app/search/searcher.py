"""The half of search that reads: it asks the indexes, checks the database and scores."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

from app.adapters.embeddings.interface import EmbeddingsUnavailable
from app.adapters.index.interface import Filter, IndexUnavailable, Vector
from app.adapters.reranker import Reranker, RerankerUnavailable
from app.adapters.vectors import Matrix
from app.core.knowledge.models import Item
from app.core.record.retrievals import Decision
from app.core.workspaces.actor import Actor
from app.kit import priority
from app.kit.batching import Batcher
from app.kit.database.engine import Database
from app.kit.messages import say, sentences
from app.kit.terms import keywords
from app.search import backlog, lookups
from app.search.embedding_model import EmbeddingModel
from app.search.generations import Generation
from app.search.scope import Scope
from app.search.scoring import relevance
from app.search.scoring.features import CANDIDATES, Features, Meaning
from app.search.scoring.situation import Situation
from app.search.stock import Stocks
from app.search.stored_vectors import EmbeddedItem
from app.search.sync import IndexSync

WIDER_SEARCH = 10
SCORED_AT_ONCE = 8
# A search waits for a change until it has been queued for this long.
CATCH_UP_SECONDS = 2
BEHIND = say(
    "Some lessons are still being indexed and may be missing. /readyz says when that is done."
)


@dataclass
class Match:
    item: Item
    score: float
    features: Features
    # Serving sets it: "served", or why not.
    decision: Decision = "not_relevant"
    # The reranker's score, if there is one.
    reranked: float | None = None


class _Proposal(NamedTuple):
    search: "Search"
    scope: Scope
    ids: list[str]


def _score_together(proposals: Sequence[_Proposal]) -> list[list[Match]]:
    """One thread does it, since several that score side by side only fight over Python's lock."""
    first = proposals[0].search
    found = first.load({id for proposal in proposals for id in proposal.ids})
    return [
        search.scored(search.admitted(ids, found, scope, CANDIDATES))
        for search, scope, ids in priority.yielding_to_quieter(proposals, first.actor.workspace_id)
    ]


@dataclass(frozen=True)
class Searcher:
    db: Database
    # The generation of indexes that serves at this moment.
    live: Callable[[], Generation]
    stocks: Stocks
    reranker: Reranker | None = None
    scoring: Batcher[_Proposal, list[Match]] = field(
        default_factory=lambda: Batcher(_score_together, SCORED_AT_ONCE)
    )

    @property
    def model(self) -> EmbeddingModel:
        return self.live().model

    def search(self, actor: Actor, situation: Situation, *, is_repeated: bool = False) -> "Search":
        """`is_repeated` is for a report, which puts the same questions each time that it is made."""
        return Search(self, actor, situation, is_repeated)


class Search:
    """One situation, embedded once, that can be put to several scopes."""

    def __init__(
        self, searcher: Searcher, actor: Actor, situation: Situation, is_repeated: bool
    ) -> None:
        self.actor = actor
        self.situation = situation
        self.db, self.stocks = searcher.db, searcher.stocks
        # What was missing, in words for the caller.
        self.degraded: list[str] = []
        self._reranker = searcher.reranker
        self._scoring, self._is_repeated = searcher.scoring, is_repeated
        self._indexes = searcher.live()
        self.model = self._indexes.model
        self._vectors: dict[str, Matrix] | None = None

    @property
    def vectors(self) -> dict[str, Matrix]:
        """By text. Empty when embeddings are unavailable."""
        # In Python 3.11, `cached_property` would make all searches embed one at a time.
        if self._vectors is None:
            self._vectors = self._embed()
        return self._vectors

    def _embed(self) -> dict[str, Matrix]:
        texts = [*self.situation.passages, *self.situation.sentences]
        try:
            if self._is_repeated:
                vectors = self.model.embed_for_report(texts)
            else:
                vectors = self.model.embed_turns(
                    texts, self.actor.workspace_id, may_recall=len(self.situation.turns) > 1
                )
            self.calibration = self.model.calibration()
        except EmbeddingsUnavailable as error:
            self.degraded.append(sentences("Matched by keywords only.", str(error)))
            return {}
        return vectors

    def neighbours(self, scope: Scope, limit: int = CANDIDATES) -> list[EmbeddedItem]:
        """The candidates: the nearest in meaning, and a few by keyword."""
        ids = self._proposed(scope, limit)
        return self.admitted(ids, self.load(ids), scope, limit)

    def _proposed(self, scope: Scope, limit: int) -> list[str]:
        where = scope.as_filter(self.actor.workspace_id)
        width = WIDER_SEARCH if scope.accepts else limit // CANDIDATES
        nearest, alike = [], []
        if self.vectors:
            room = (CANDIDATES - lookups.room_for_keywords(self.situation)) * width
            nearest = lookups.interleaved(
                self._propose(self._indexes.vectors, vector, where, room)
                for vector in lookups.situation_vectors(self.situation, self.vectors)
            )[:room]
        if words := lookups.situation_keywords(self.situation):
            room = CANDIDATES * width - len(nearest)
            alike = self._propose(self._indexes.keywords, words, where, room)
        return list(dict.fromkeys(nearest + alike))

    def ranked(self, scope: Scope, limit: int, passage: str | None = None) -> list[str]:
        """Ids by meaning and keywords together, for the situation or for one of its passages."""
        where, rankings = scope.as_filter(self.actor.workspace_id), []
        if self.vectors:
            whole = lookups.situation_vectors(self.situation, self.vectors)[0]
            vector = self.vectors[passage] if passage else whole
            rankings.append(self._propose(self._indexes.vectors, vector, where, limit))
        if words := keywords(passage) if passage else lookups.situation_keywords(self.situation):
            rankings.append(self._propose(self._indexes.keywords, words, where, limit))
        return lookups.fused(rankings)

    def admitted(
        self, ids: Sequence[str], found: Mapping[str, EmbeddedItem], scope: Scope, limit: int
    ) -> list[EmbeddedItem]:
        workspace_id = self.actor.workspace_id
        admitted = [id for id in ids if id in found and scope.admits(workspace_id, found[id].item)]
        return [found[id] for id in sorted(admitted[:limit])]

    def load(self, ids: Collection[str]) -> dict[str, EmbeddedItem]:
        return self.model.lessons.load(ids)

    def _propose(self, sync: IndexSync, vector: Vector, where: Filter, limit: int) -> list[str]:
        pending = sync.pending(self.actor.workspace_id, self.actor.revision)
        deadline = min((batch.queued_at for batch in pending), default=0) + CATCH_UP_SECONDS
        with priority.waiting_for_long_work() if pending else nullcontext():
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
        """Each candidate, with its relevance."""
        proposal = _Proposal(self, scope, self._proposed(scope, CANDIDATES))
        return self._scoring.result(proposal, (self.actor.workspace_id, self.model.name))

    def scored(self, candidates: Sequence[EmbeddedItem]) -> list[Match]:
        embedded, waiting = [], []
        vectors = dict(self.vectors)
        for entry in candidates:
            needed = {entry.item.problem, entry.item.right_action}
            if self.vectors and needed <= entry.vectors.keys():
                embedded.append(entry)
                vectors |= entry.vectors
            else:
                waiting.append(entry)
        # A lesson that still waits for its embedding is matched by its words.
        matches = self._score(waiting, None) if waiting else []
        return (
            matches + self._score(embedded, Meaning(vectors, self.calibration))
            if embedded
            else matches
        )

    def _score(self, found: Sequence[EmbeddedItem], meaning: Meaning | None) -> list[Match]:
        candidates = [
            lookups.as_candidate(embedded.item, only=embedded.vectors if meaning else None)
            for embedded in found
        ]
        return [
            Match(embedded.item, score, features, "ruled_out" if ruled_out else "not_relevant")
            for embedded, (score, features, ruled_out) in zip(
                found, relevance.score(self.situation, candidates, meaning), strict=True
            )
        ]

    def rerank(self, matches: Sequence[Match]) -> None:
        """A reranker's scale is unknown, so it orders the lessons and our floor still decides."""
        if not self._reranker or len(matches) < 2:
            return
        texts = [f"{match.item.problem}\n{match.item.right_action}" for match in matches]
        try:
            scores = self._reranker.scores(self.situation.request, texts)
        except RerankerUnavailable as error:
            self.degraded.append(str(error))
            return
        for match, score in zip(matches, scores, strict=True):
            match.reranked = score
