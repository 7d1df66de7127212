"""Records what each run was served, which feedback later refers to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.access.actor import Actor
from app.db import Database
from app.experiences import triggers
from app.experiences.models import Experience
from app.retrieval.models import Retrieval, RetrievedCount
from app.retrieval.selection import Match


@dataclass(frozen=True)
class Entry:
    id: str
    run_id: str
    query: str
    domain: str | None
    chosen: Sequence[Match]
    by_knowledge_api: bool = False


@cache
def _statements(db: Database) -> tuple[sa.Executable, sa.Executable]:
    insert = db.insert(Retrieval.__table__).on_conflict_do_nothing().returning(Retrieval.id)
    count = db.insert(RetrievedCount.__table__).on_conflict_do_update(
        index_elements=["experience_id"], set_={"count": RetrievedCount.count + 1}
    )
    return insert, count


def record(db: Database, actor: Actor, entry: Entry, *, seconds: float) -> list[tuple[Any, float]]:
    """Return the lessons to serve with their scores: on a repeat, those of the first call."""
    if actor.rules.shadow_mode:
        for match in entry.chosen:
            match.decision = "shadow_mode"
    served = [
        (m.lesson, round(m.relevance.score, 4)) for m in entry.chosen if m.decision == "served"
    ]
    row = {
        "id": entry.id,
        "workspace_id": actor.workspace_id,
        "app": actor.name,
        "run_id": entry.run_id,
        "query": entry.query,
        "domain": entry.domain,
        "chosen": [
            {"id": m.lesson.id, "score": round(m.relevance.score, 4), "decision": m.decision}
            for m in entry.chosen
        ],
        "served": len(served),
        "by_knowledge_api": entry.by_knowledge_api,
        "milliseconds": seconds * 1000,
    }
    insert, count = _statements(db)
    with db.quick_write() as connection:
        if connection.execute(insert, row).first() is None:
            return [] if actor.rules.shadow_mode else _served_before(connection, entry.id)
        if served:
            ids = sorted(lesson.id for lesson, _ in served)
            connection.execute(count, [{"experience_id": id, "count": 1} for id in ids])
    return served


def _served_before(connection: sa.Connection, retrieval_id: str) -> list[tuple[Any, float]]:
    chosen = (
        connection.scalar(sa.select(Retrieval.chosen).where(Retrieval.id == retrieval_id)) or []
    )
    scores = {item["id"]: item["score"] for item in chosen if item["decision"] == "served"}
    still_active = sa.select(*triggers.SERVED_COLUMNS).where(
        Experience.id.in_(scores), Experience.status == "active"
    )
    lessons = {row.id: row for row in connection.execute(still_active)}
    return [(lessons[id], score) for id, score in scores.items() if id in lessons]


def of_run(session: Session, workspace_id: int, run_id: str) -> Sequence[Retrieval]:
    query = sa.select(Retrieval).filter_by(workspace_id=workspace_id, run_id=run_id)
    return session.scalars(query.order_by(Retrieval.created_at)).all()


def served_in(retrievals: Sequence[Retrieval]) -> dict[str, str]:
    """Each lesson that was served, with the query that brought it."""
    return {
        item["id"]: retrieval.query
        for retrieval in retrievals
        for item in retrieval.chosen
        if item["decision"] == "served"
    }
