"""Records what each run was served, which feedback later refers to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import sqlalchemy as sa
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from app.core.lessons.models import Exposure, Lesson, RetrievedCount
from app.core.runs import conversations, retrievals
from app.core.runs.models import Assignment, Choice, Retrieval, ToJudge
from app.core.workspaces.actor import Actor
from app.features.feedback import holdout
from app.features.feedback.holdout import Sides
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.messages import say
from app.kit.text import digest
from app.search.scoring.situation import Situation
from app.search.searcher import Match

# If another write holds SQLite for longer, the answer goes out first and its log follows.
PATIENCE_SECONDS = 0.5
NOT_LOGGED = say("It could not be logged, so feedback on it will find nothing. See /readyz.")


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
    degraded: str | None = None


def has(db: Database, id: str) -> bool:
    with db.read() as session:
        return session.get(Retrieval, id) is not None


def record(
    db: Database, actor: Actor, entry: Entry, *, seconds: float, decided: Sides | None = None
) -> Served:
    """Log the retrieval and return what to serve. A repeated call gets its first whole answer.

    `decided` is for a caller that has served the lessons already.
    """
    write = partial(_write, db, actor, entry, seconds, decided)
    try:
        return db.write_grouped(write, PATIENCE_SECONDS)
    except (TimeoutError, OperationalError) as error:
        with db.read() as session:
            id = _id_to_log(session, entry)
            if session.get(Retrieval, id):
                return _served_before(session, actor, id)
            if not decided:
                decide(session, actor, entry)
        return Served(id, _served(entry), None if isinstance(error, TimeoutError) else NOT_LOGGED)


def _id_to_log(session: Session, entry: Entry) -> str:
    if entry.degraded and entry.id != entry.run_id and session.get(Retrieval, entry.id) is None:
        # Logged apart, so that the same call is answered afresh once the fault is over.
        return digest(entry.id, [match.lesson.id for match in entry.chosen])
    return entry.id


def _served(entry: Entry) -> list[tuple[Lesson, float]]:
    return [(m.lesson, round(m.score, 4)) for m in entry.chosen if m.decision == "served"]


# Building a statement takes longer than running it.
@lru_cache(maxsize=1)
def _add_retrieval(db: Database) -> sa.Executable:
    return db.insert(Retrieval).on_conflict_do_nothing().returning(Retrieval.id)


@lru_cache(maxsize=1)
def _add_one(db: Database) -> sa.Executable:
    return db.insert(RetrievedCount).on_conflict_do_update(
        index_elements=[RetrievedCount.lesson_id], set_={"count": RetrievedCount.count + 1}
    )


def _write(
    db: Database,
    actor: Actor,
    entry: Entry,
    seconds: float,
    decided: Sides | None,
    session: Session,
) -> Served:
    id = _id_to_log(session, entry)
    if _may_have_sides(actor, entry):
        # Parallel branches of a workflow would each count the conversation as new.
        db.lock(session, digest(actor.workspace_id, _conversation(actor, entry)))
    earlier = _sides_so_far(session, actor, entry)
    sides = decided or _decide(actor, entry, earlier)
    choices = [
        Choice(
            id=match.lesson.id,
            score=round(match.score, 4),
            decision=match.decision,
            trial=sides.lessons[match.lesson.id],
        )
        for match in entry.chosen
    ]
    served = _served(entry)
    row = {
        "id": id,
        "workspace_id": actor.workspace_id,
        "app": actor.name,
        "run_id": entry.run_id,
        "conversation_id": entry.conversation_id,
        "overall": sides.overall,
        "query": entry.situation.request,
        "domain": entry.domain,
        "chosen": choices,
        "relevant": len(choices),
        "served": len(served),
        "by_knowledge_api": entry.by_knowledge_api,
        "milliseconds": seconds * 1000,
        "to_judge": entry.to_judge,
    }
    if session.connection().scalar(_add_retrieval(db), row) is None:
        return _served_before(session, actor, id)
    _count(db, session, [lesson for lesson, _ in served], _entered_now(actor, sides, earlier))
    if entry.conversation_id and (question := entry.situation.latest):
        conversations.remember(session, actor, entry.conversation_id, entry.run_id, question)
    if entry.to_judge:
        queue.enqueue(session, actor.workspace_id, "teach", id)
    return Served(id, served)


def decide(session: Session, actor: Actor, entry: Entry) -> Sides:
    """Set each chosen lesson's decision: shadow mode and the holdout may keep it back."""
    return _decide(actor, entry, _sides_so_far(session, actor, entry))


def _decide(actor: Actor, entry: Entry, earlier: Sides) -> Sides:
    lessons = [match.lesson for match in entry.chosen]
    if actor.rules.shadow_mode:
        for match in entry.chosen:
            match.decision = "shadow_mode"
        return Sides(lessons=dict.fromkeys(lesson.id for lesson in lessons))
    sides = holdout.draw_sides(earlier, lessons, _conversation(actor, entry), actor.rules)
    for match in entry.chosen:
        match.decision = "withheld" if sides.withholds(match.lesson.id) else "served"
    return sides


def _conversation(actor: Actor, entry: Entry) -> str:
    return digest(actor.name, entry.conversation_id) if entry.conversation_id else entry.run_id


def _may_have_sides(actor: Actor, entry: Entry) -> bool:
    is_measured = actor.rules.holdout_rate and not actor.rules.shadow_mode
    is_named = entry.conversation_id or entry.run_id != entry.id
    return bool(is_measured and is_named and entry.chosen)


def _sides_so_far(session: Session, actor: Actor, entry: Entry) -> Sides:
    """A conversation keeps its sides, even if the rate has changed since they were drawn."""
    if not _may_have_sides(actor, entry):
        return Sides()
    logged = retrievals.of_conversation(
        session, actor.workspace_id, actor.name, entry.conversation_id, entry.run_id
    )
    choices = (choice for row in reversed(logged) for choice in row.chosen)
    return Sides(
        next(filter(None, (row.overall for row in logged)), None),
        {c["id"]: c["trial"] for c in choices if c["decision"] != "shadow_mode"},
    )


def _entered_now(actor: Actor, sides: Sides, earlier: Sides) -> dict[str, Assignment]:
    new = {id: side for id, side in sides.lessons.items() if id not in earlier.lessons}
    if not earlier.overall:
        new[holdout.overall_id(actor.workspace_id)] = sides.overall
    return {id: side for id, side in new.items() if side}


def _count(
    db: Database, session: Session, served: Sequence[Lesson], entered: Mapping[str, Assignment]
) -> None:
    """Add to the lessons' counts, in the order of their ids so that two retrievals can't deadlock."""
    if served:
        ids = sorted(lesson.id for lesson in served)
        session.connection().execute(
            _add_one(db), [{"experience_id": id, "count": 1} for id in ids]
        )
    for id, side in sorted(entered.items()):
        shown, withheld = int(not side["withheld"]), int(side["withheld"])
        insert = db.insert(Exposure).values(
            lesson_id=id,
            experiment=side["experiment"],
            rate=str(side["rate"]),
            shown=shown,
            withheld=withheld,
        )
        sums = {"shown": Exposure.shown + shown, "withheld": Exposure.withheld + withheld}
        key = [Exposure.lesson_id, Exposure.experiment, Exposure.rate]
        session.execute(insert.on_conflict_do_update(index_elements=key, set_=sums))


def _served_before(session: Session, actor: Actor, retrieval_id: str) -> Served:
    if actor.rules.shadow_mode:
        return Served(retrieval_id, [])
    chosen = session.get_one(Retrieval, retrieval_id).chosen
    scores = {choice["id"]: choice["score"] for choice in chosen if choice["decision"] == "served"}
    still_active = sa.select(Lesson).where(Lesson.id.in_(scores), Lesson.status == "active")
    lessons = {
        lesson.id: lesson
        for lesson in session.scalars(still_active)
        if not lesson.has_expired(now())
    }
    return Served(retrieval_id, [(lessons[id], x) for id, x in scores.items() if id in lessons])
