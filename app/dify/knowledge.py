"""Serves lessons as Dify's External Knowledge API expects them."""

import time
from dataclasses import replace
from typing import Annotated, Any

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.access.actor import Actor
from app.db import new_id
from app.dify.conditions import Conditions
from app.errors import NotFound
from app.experiences.models import Experience
from app.experiences.schemas import Domain
from app.inputs import Input, Structured, example
from app.reflection.models import Reflection
from app.retrieval import log, service
from app.retrieval.prompt import describe, inert
from app.retrieval.query_embedding import QueryEmbedding
from app.retrieval.schemas import Query
from app.retrieval.search import Scope, Search
from app.runtime import Runtime
from app.text import is_chinese, shorten
from app.traces.redaction import redact

EVERYTHING = "all"
_METADATA = (
    "kind",
    "scene",
    "domain",
    "tool",
    "app",
    "confidence",
    "hit_count",
    "created_at",
    "updated_at",
)


class RetrievalSetting(Input):
    top_k: int | None = Field(None, ge=0)
    score_threshold: float = 0


class KnowledgeRequest(Input):
    model_config = example(
        knowledge_id="all",
        query="When will I get my refund?",
        retrieval_setting={"top_k": 3, "score_threshold": 0},
    )

    knowledge_id: Domain = Field(EVERYTHING, description="A domain, or `all`.")
    query: Query = ""
    retrieval_setting: Annotated[RetrievalSetting, Structured] = RetrievalSetting()
    metadata_condition: Annotated[Conditions, Structured] = Conditions()


class Record(BaseModel):
    content: str
    score: float
    title: str
    metadata: dict[str, Any]


class KnowledgeReply(BaseModel):
    records: list[Record]


def _metadata(lesson: Any) -> dict[str, Any]:
    return {"document_id": lesson.id} | {name: getattr(lesson, name) for name in _METADATA}


def _require_domain(rt: Runtime, actor: Actor, domain: str) -> None:
    """A misspelt id would otherwise serve the general layer for ever, and nobody would notice."""
    with rt.db.read() as session:
        for model in (Experience, Reflection):
            if session.scalar(
                sa.select(
                    sa.exists().where(
                        model.workspace_id == actor.workspace_id, model.domain == domain
                    )
                )
            ):
                return
    raise NotFound(
        "No lesson or run has this domain yet.",
        "Check the spelling, or use `all`.",
        field="knowledge_id",
    )


def retrieve(
    rt: Runtime, actor: Actor, request: KnowledgeRequest, begun: QueryEmbedding | None = None
) -> KnowledgeReply:
    # When an address is saved, Dify probes it with an empty query.
    if not request.query:
        return KnowledgeReply(records=[])
    started = time.perf_counter()
    domain = None if request.knowledge_id == EVERYTHING else request.knowledge_id
    if domain:
        _require_domain(rt, actor, domain)
    conditions, setting = request.metadata_condition, request.retrieval_setting
    scope = Scope(
        accepts=(lambda lesson: conditions.hold(_metadata(lesson)))
        if conditions.conditions
        else None
    )
    search = Search(rt, actor, redact(request.query), begun=begun)
    found = [
        match
        for kind in ("lesson", "correction")
        for match in service.find(search, replace(scope, kind=kind), domain)[0]
    ]
    chosen = [match for match in found if match.relevance.score >= setting.score_threshold]
    chosen = sorted(chosen, key=lambda match: -match.relevance.score)[
        : min(setting.top_k or actor.rules.top_k, actor.rules.top_k)
    ]
    id = new_id()
    entry = log.Entry(id, id, search.query, domain, chosen, by_knowledge_api=True)
    records = [
        Record(
            content="\n".join(describe(lesson, chinese=is_chinese(request.query))),
            score=score,
            title=shorten(inert(lesson.problem), 80),
            metadata=_metadata(lesson) | {"retrieval_id": id},
        )
        for lesson, score in log.record(rt.db, actor, entry, seconds=time.perf_counter() - started)
    ]
    return KnowledgeReply(records=records)
