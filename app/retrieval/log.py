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
from app.feedback import holdout
from app.retrieval.models import Exposure, Retrieval, RetrievedCount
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
def _statements(db: Database) -> tuple[sa.Executable, sa.Executable, sa.Executable]:
    insert = db.insert(Retrieval.__table__).on_conflict_do_nothing().returning(Retrieval.id)
    count = db.insert(RetrievedCount.__table__).on_conflict_do_update(
        index_elements=["experience_id"], set_={"count": RetrievedCount.count + 1}
    )
    exposure = db.insert(Exposure.__table__)
    sums = {
        side: Exposure.__table__.c[side] + exposure.excluded[side] for side in ("shown", "withheld")
    }
    return (
        insert,
        count,
        exposure.on_conflict_do_update(index_elements=["experience_id", "experiment"], set_=sums),
    )


def _decide(
    connection: sa.Connection, actor: Actor, entry: Entry
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """What to log of each chosen lesson, and the trials that begin with this retrieval."""
    earlier: dict[str, dict[str, Any] | None] = {}
    if actor.rules.holdout_rate and entry.chosen and entry.run_id != entry.id:
        same_run = sa.select(Retrieval.chosen).filter_by(
            workspace_id=actor.workspace_id, run_id=entry.run_id
        )
        # A run keeps its side, even if the rate has changed since its first retrieval.
        earlier = {
            item["id"]: item["trial"] for chosen in connection.scalars(same_run) for item in chosen
        }
    items, begun = [], []
    for match in entry.chosen:
        lesson, trial = match.lesson, None
        if actor.rules.shadow_mode:
            match.decision = "shadow_mode"
        elif trial := earlier.get(lesson.id, holdout.assign(lesson, entry.run_id, actor.rules)):
            match.decision = "withheld" if trial["withheld"] else "served"
            if lesson.id not in earlier:
                sides = {"shown": int(not trial["withheld"]), "withheld": int(trial["withheld"])}
                begun.append({"experience_id": lesson.id, "experiment": lesson.experiment, **sides})
        items.append(
            {
                "id": lesson.id,
                "score": round(match.relevance.score, 4),
                "decision": match.decision,
                "trial": trial,
            }
        )
    return items, sorted(begun, key=lambda row: row["experience_id"])


def record(db: Database, actor: Actor, entry: Entry, *, seconds: float) -> list[tuple[Any, float]]:
    """Return the lessons to serve with their scores: on a repeat, those of the first call."""
    insert, count, expose = _statements(db)
    with db.quick_write() as connection:
        items, begun = _decide(connection, actor, entry)
        served = [
            (m.lesson, item["score"])
            for m, item in zip(entry.chosen, items, strict=True)
            if m.decision == "served"
        ]
        row = {
            "id": entry.id,
            "workspace_id": actor.workspace_id,
            "app": actor.name,
            "run_id": entry.run_id,
            "query": entry.query,
            "domain": entry.domain,
            "chosen": items,
            "relevant": len(items),
            "served": len(served),
            "by_knowledge_api": entry.by_knowledge_api,
            "milliseconds": seconds * 1000,
        }
        if connection.execute(insert, row).first() is None:
            return [] if actor.rules.shadow_mode else _served_before(connection, entry.id)
        if served:
            connection.execute(
                count, [{"experience_id": id, "count": 1} for id in sorted(x.id for x, _ in served)]
            )
        if begun:
            connection.execute(expose, begun)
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


def trials_in(retrievals: Sequence[Retrieval]) -> dict[str, dict[str, Any]]:
    """Each lesson that was being measured, with the side that the run was on."""
    return {
        item["id"]: item["trial"]
        for r in reversed(retrievals)
        for item in r.chosen
        if item["trial"]
    }
