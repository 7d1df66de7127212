"""Serves the lessons that apply to a query."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from app.core.lessons import links, triggers
from app.core.lessons.models import Lesson
from app.core.lessons.prompt import prompt_block
from app.core.lessons.schemas import LessonFields
from app.core.workspaces.actor import Actor
from app.features.serving import log
from app.features.serving.schemas import (
    MAX_QUERY_CHARS,
    Considered,
    RetrieveReply,
    RetrieveRequest,
    ServedLesson,
)
from app.features.serving.selection import choose
from app.kit.clock import new_id
from app.kit.database.engine import Database
from app.kit.redaction import redact
from app.kit.text import digest, shorten
from app.search.scope import Scope
from app.search.scoring.relevance import Relevance
from app.search.searcher import Match, Search, Searcher

COMPANION_SHARE = 0.5


def find(
    search: Search, scope: Scope, domain: str | None, top_k: int | None = None
) -> tuple[list[Match], list[Match]]:
    """The matches to serve, in order, and all that were considered. Nothing is logged."""
    rules = search.actor.rules
    # Each layer is scored alone, so a close general lesson can't hide a domain's own.
    layers = [replace(scope, domains=[layer]) for layer in (domain, None)] if domain else [scope]
    matches = [match for layer in layers for match in search.matches(layer)]
    top_k = min(top_k or rules.top_k, rules.top_k)
    chosen = choose(matches, rules, top_k=top_k, domain_first=bool(domain))
    companions = list(islice(_companions(search, layers, chosen), top_k - len(chosen)))
    taken = {match.lesson.id for match in companions}
    return chosen + companions, [
        match for match in matches if match.lesson.id not in taken
    ] + companions


def _companions(
    search: Search, layers: Sequence[Scope], chosen: Sequence[Match]
) -> Iterator[Match]:
    """Lessons that go with a chosen one, for the room that is left."""
    leaders = {
        id: match for match in reversed(chosen) for id in links.of_kind(match.lesson, "goes_with")
    }
    for found in search.load(leaders.keys() - {match.lesson.id for match in chosen}).values():
        lesson = found.lesson
        is_unwanted = triggers.as_trigger(search.query) in triggers.counter_examples(lesson) or any(
            links.between(lesson, match.lesson) == "conflicts" for match in chosen
        )
        if not is_unwanted and any(
            layer.admits(search.actor.workspace_id, lesson) for layer in layers
        ):
            leader = leaders[lesson.id].relevance
            yield Match(
                lesson, Relevance(leader.score * COMPANION_SHARE, leader.certainty, {}), "served"
            )


def retrieve(
    db: Database, searcher: Searcher, actor: Actor, request: RetrieveRequest
) -> RetrieveReply:
    started = time.perf_counter()
    scope = Scope(scene=actor.scene(request.scene) if request.scene else None)
    # Lessons are redacted, so a redacted query is also the one that matches them best.
    search = searcher.search(actor, redact(request.query))
    same = (actor.workspace_id, request.run_id, request.query, request.scene, request.domain)
    id = digest(*same) if request.run_id else new_id()
    chosen, considered = find(search, scope, request.domain, request.top_k)
    entry = log.Entry(
        id, request.run_id or id, search.query, request.domain, chosen, bool(search.degraded)
    )
    served = log.record(db, actor, entry, seconds=time.perf_counter() - started)
    return RetrieveReply(
        retrieval_id=served.retrieval_id,
        experiences=[_served(lesson, score) for lesson, score in served.lessons],
        prompt=prompt_block(request.query, [lesson for lesson, _ in served.lessons]),
        degraded=" ".join(dict.fromkeys(search.degraded)) or None,
        explain=explanation(considered) if request.explain else None,
    )


def _served(lesson: Lesson, score: float) -> ServedLesson:
    return ServedLesson(**dict(LessonFields.model_validate(lesson)), score=score)


def explanation(matches: list[Match]) -> list[Considered]:
    return [
        Considered(
            id=match.lesson.id,
            problem=match.lesson.problem,
            domain=match.lesson.domain,
            confidence=match.lesson.confidence,
            score=round(match.relevance.score, 4),
            decision=match.decision,
            features={name: round(value, 3) for name, value in match.relevance.features.items()},
        )
        for match in sorted(matches, key=lambda match: -match.relevance.score)
    ]


@dataclass(frozen=True)
class Recalled:
    retrieval_id: str | None = None
    lessons: Sequence[Lesson] = ()
    corrections: Sequence[Lesson] = ()


def recall(
    db: Database,
    searcher: Searcher,
    actor: Actor,
    query: str,
    domain: str | None,
    run_id: str | None,
    *,
    with_lessons: bool,
) -> Recalled:
    """What refinement is served, logged like any other retrieval."""
    started = time.perf_counter()
    search = searcher.search(actor, redact(shorten(query, MAX_QUERY_CHARS)))
    kinds = ("lesson", "correction") if with_lessons else ("correction",)
    chosen = [match for kind in kinds for match in find(search, Scope(kind), domain)[0]]
    if not (chosen or with_lessons):
        return Recalled()
    id = digest(actor.workspace_id, run_id, query, domain, kinds) if run_id else new_id()
    entry = log.Entry(id, run_id or id, search.query, domain, chosen, bool(search.degraded))
    served = log.record(db, actor, entry, seconds=time.perf_counter() - started)
    lessons, corrections = (
        [lesson for lesson, _ in served.lessons if lesson.kind == kind]
        for kind in ("lesson", "correction")
    )
    return Recalled(served.retrieval_id, lessons, corrections)
