"""Records what each run was served, which feedback later refers to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.access.actor import Actor
from app.db import Database, now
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


_OF_RUN = sa.select(Retrieval.chosen).filter_by(
    workspace_id=sa.bindparam("workspace_id"), run_id=sa.bindparam("run_id")
)


@cache
def _insert(db: Database) -> sa.Insert:
    return db.insert(Retrieval.__table__).on_conflict_do_nothing().returning(Retrieval.id)


@cache
def _count(db: Database, lessons: int) -> sa.Insert:
    rows = [{"experience_id": sa.bindparam(f"id{i}"), "count": 1} for i in range(lessons)]
    return (
        db.insert(RetrievedCount.__table__)
        .values(rows)
        .on_conflict_do_update(
            index_elements=["experience_id"], set_={"count": RetrievedCount.count + 1}
        )
    )


@cache
def _expose(db: Database) -> sa.Insert:
    insert = db.insert(Exposure.__table__)
    sums = {
        side: Exposure.__table__.c[side] + insert.excluded[side] for side in ("shown", "withheld")
    }
    return insert.on_conflict_do_update(index_elements=["experience_id", "experiment"], set_=sums)


def _decide(
    db: Database, actor: Actor, entry: Entry
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """What to log of each chosen lesson, and the trials that begin with this retrieval."""
    earlier: dict[str, dict[str, Any] | None] = {}
    if actor.rules.holdout_rate and entry.chosen and entry.run_id != entry.id:
        same_run = db.run(_OF_RUN, workspace_id=actor.workspace_id, run_id=entry.run_id)
        # A run keeps its side, even if the rate has changed since its first retrieval.
        earlier = {item["id"]: item["trial"] for row in same_run for item in row.chosen}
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
    with db.turn_to_write():
        items, begun = _decide(db, actor, entry)
        served = [
            (m.lesson, item["score"])
            for m, item in zip(entry.chosen, items, strict=True)
            if m.decision == "served"
        ]
        is_new = db.run(
            _insert(db),
            id=entry.id,
            workspace_id=actor.workspace_id,
            app=actor.name,
            run_id=entry.run_id,
            query=entry.query,
            domain=entry.domain,
            chosen=items,
            relevant=len(items),
            served=len(served),
            by_knowledge_api=entry.by_knowledge_api,
            milliseconds=seconds * 1000,
            created_at=now(),
        )
        if not is_new:
            return [] if actor.rules.shadow_mode else _served_before(db, entry.id)
        if ids := sorted(lesson.id for lesson, _ in served):
            db.run(_count(db, len(ids)), **{f"id{i}": id for i, id in enumerate(ids)})
        for trial in begun:
            db.run(_expose(db), **trial)
    return served


def _served_before(db: Database, retrieval_id: str) -> list[tuple[Any, float]]:
    with db.quick_read() as connection:
        chosen = connection.scalar(sa.select(Retrieval.chosen).where(Retrieval.id == retrieval_id))
        scores = {
            item["id"]: item["score"] for item in chosen or [] if item["decision"] == "served"
        }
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
