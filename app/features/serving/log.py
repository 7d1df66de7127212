"""Records what each run was served, which feedback later refers to."""

from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons.models import Exposure, Lesson, RetrievedCount
from app.core.runs import conversations, retrievals
from app.core.runs.models import Assignment, Choice, Retrieval, ToJudge
from app.core.workspaces.actor import Actor
from app.features.feedback import holdout
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.text import digest
from app.search.scoring.situation import Situation
from app.search.searcher import Match


@dataclass(frozen=True)
class Entry:
    # The same for a call that is repeated within a run.
    id: str
    run_id: str
    situation: Situation
    domain: str | None
    chosen: Sequence[Match]
    degraded: bool = False
    by_knowledge_api: bool = False
    conversation_id: str | None = None
    to_judge: ToJudge | None = None


@dataclass(frozen=True)
class Served:
    retrieval_id: str
    # Each lesson with its score.
    lessons: list[tuple[Lesson, float]]


def has(db: Database, id: str) -> bool:
    with db.read() as session:
        return session.get(Retrieval, id) is not None


def record(db: Database, actor: Actor, entry: Entry, *, seconds: float) -> Served:
    """Log the retrieval and return what to serve. A repeated call gets its first whole answer."""
    with db.write(None, durable=False) as session:
        id = entry.id
        if entry.degraded and id != entry.run_id and session.get(Retrieval, id) is None:
            # Logged apart, so that the same call is answered afresh once the fault is over.
            id = digest(id, [match.lesson.id for match in entry.chosen])
        choices, exposures = _decide(session, actor, entry)
        served = [
            (match.lesson, choice["score"])
            for match, choice in zip(entry.chosen, choices, strict=True)
            if match.decision == "served"
        ]
        row = {
            "id": id,
            "workspace_id": actor.workspace_id,
            "app": actor.name,
            "run_id": entry.run_id,
            "query": entry.situation.request,
            "domain": entry.domain,
            "chosen": choices,
            "relevant": len(choices),
            "served": len(served),
            "by_knowledge_api": entry.by_knowledge_api,
            "milliseconds": seconds * 1000,
            "to_judge": entry.to_judge,
        }
        insert = db.insert(Retrieval).on_conflict_do_nothing().returning(Retrieval.id)
        if session.connection().scalar(insert, row) is None:
            return Served(id, [] if actor.rules.shadow_mode else _served_before(session, id))
        _count(db, session, [lesson for lesson, _ in served], exposures)
        if entry.conversation_id and (question := entry.situation.latest):
            conversations.remember(session, actor, entry.conversation_id, entry.run_id, question)
        if entry.to_judge:
            queue.enqueue(session, actor.workspace_id, "teach", id)
    return Served(id, served)


def _decide(session: Session, actor: Actor, entry: Entry) -> tuple[list[Choice], list[Exposure]]:
    """What to log of each chosen lesson, and the experiments that this run enters now."""
    earlier: dict[str, Assignment | None] = {}
    if actor.rules.holdout_rate and entry.chosen and entry.run_id != entry.id:
        # A run keeps its side, even if the rate has changed since its first retrieval.
        same_run = retrievals.of_run(session, actor.workspace_id, entry.run_id)
        earlier = {choice["id"]: choice["trial"] for row in same_run for choice in row.chosen}
    choices, exposures = [], []
    for match in entry.chosen:
        lesson, side = match.lesson, None
        if actor.rules.shadow_mode:
            match.decision = "shadow_mode"
        elif side := earlier.get(lesson.id, holdout.assign(lesson, entry.run_id, actor.rules)):
            match.decision = "withheld" if side["withheld"] else "served"
            if lesson.id not in earlier:
                exposures.append(
                    Exposure(
                        lesson_id=lesson.id,
                        experiment=lesson.experiment,
                        shown=int(not side["withheld"]),
                        withheld=int(side["withheld"]),
                    )
                )
        score = round(match.score, 4)
        choices.append(Choice(id=lesson.id, score=score, decision=match.decision, trial=side))
    return choices, exposures


def _count(
    db: Database, session: Session, served: Sequence[Lesson], exposures: Sequence[Exposure]
) -> None:
    """Add to the lessons' counts, in the order of their ids so that two retrievals can't deadlock."""
    if served:
        one_more = db.insert(RetrievedCount).on_conflict_do_update(
            index_elements=[RetrievedCount.lesson_id], set_={"count": RetrievedCount.count + 1}
        )
        ids = sorted(lesson.id for lesson in served)
        session.execute(one_more, [{"lesson_id": id, "count": 1} for id in ids])
    for new in sorted(exposures, key=lambda exposure: exposure.lesson_id):
        insert = db.insert(Exposure).values(
            lesson_id=new.lesson_id,
            experiment=new.experiment,
            shown=new.shown,
            withheld=new.withheld,
        )
        sums = {"shown": Exposure.shown + new.shown, "withheld": Exposure.withheld + new.withheld}
        key = [Exposure.lesson_id, Exposure.experiment]
        session.execute(insert.on_conflict_do_update(index_elements=key, set_=sums))


def _served_before(session: Session, retrieval_id: str) -> list[tuple[Lesson, float]]:
    chosen = session.get_one(Retrieval, retrieval_id).chosen
    scores = {choice["id"]: choice["score"] for choice in chosen if choice["decision"] == "served"}
    still_active = sa.select(Lesson).where(Lesson.id.in_(scores), Lesson.status == "active")
    lessons = {
        lesson.id: lesson
        for lesson in session.scalars(still_active)
        if not lesson.has_expired(now())
    }
    return [(lessons[id], score) for id, score in scores.items() if id in lessons]
