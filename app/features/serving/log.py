"""Records what each run was served, which feedback later refers to."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel
from sqlalchemy.exc import OperationalError
from sqlalchemy.orm import Session

from app.core.knowledge.audience import Audience, holds
from app.core.knowledge.models import Item, RetrievedCount
from app.core.record import addresses, retrievals
from app.core.record.addresses import Address
from app.core.record.models import Run
from app.core.record.record import open_run
from app.core.record.retrievals import (
    Assignment,
    Choice,
    Enrolment,
    FactSet,
    Retrieval,
    Serving,
    ToJudge,
)
from app.core.record.tombstones import WasErased
from app.core.workspaces import keys
from app.core.workspaces.actor import Actor
from app.features.feedback import experiments
from app.features.feedback.experiments import Sides
from app.features.serving.choosing import Selection
from app.kit.clock import new_id, now
from app.kit.database.engine import Database, insert_if_new, upsert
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
    # It names a run: the caller's, or else this retrieval's own id.
    address: Address
    situation: Situation
    selection: Selection
    degraded: bool = False
    by_knowledge_api: bool = False
    to_judge: ToJudge | None = None

    @property
    def chosen(self) -> Sequence[Match]:
        return self.selection.lessons


class Logged(BaseModel):
    """A retrieval as it is stored. The gateway keeps one in this form until its run is recorded."""

    id: str
    query: str
    domain: str | None
    # Each is a `Choice`, and `overall` an `Assignment`.
    chosen: list[Any]
    overall: Any
    # With the pinned lessons and the guards, which no feedback and no experiment counts.
    facts: list[str]
    examples: list[str]
    # Of all those items, by id.
    versions: dict[str, int] = {}
    by_knowledge_api: bool
    milliseconds: float
    to_judge: Any
    created_at: datetime


@dataclass(frozen=True)
class Served:
    retrieval_id: str
    # Each lesson with its score.
    lessons: list[tuple[Item, float]]
    degraded: str | None = None


def id_for(actor: Actor, address: Address, *request: object) -> str:
    """The same for a call that is repeated within a run. Without a run id, each call is new."""
    if not address.run:
        return new_id()
    whose = address.conversation or address.conversation_id, address.end_user, actor.domains
    return digest(actor.workspace_id, address.run, *whose, address.domain, *request)


def has(db: Database, id: str) -> bool:
    with db.read() as session:
        return session.get(Retrieval, id) is not None


def record(db: Database, actor: Actor, entry: Entry, *, seconds: float) -> Served:
    """Log the retrieval and return what to serve. A repeated call gets its first whole answer."""

    def work(session: Session) -> Served:
        run = open_run(session, actor, entry.address, entry.situation.latest)
        keys.note_use(session, actor.app_id)
        earlier = (
            _sides_so_far(session, run.conversation_id) if is_measured(actor, entry) else Sides()
        )
        logged = describe(actor, entry, _decide(actor, entry, earlier), seconds)
        logged.id = _id_to_log(session, entry)
        if add(db, session, actor, run, logged):
            return Served(logged.id, _served(entry))
        return _served_before(session, actor, entry.address, logged.id)

    try:
        return db.write_grouped(work, PATIENCE_SECONDS)
    except (TimeoutError, OperationalError, WasErased) as error:
        with db.read() as session:
            id = _id_to_log(session, entry)
            decide(session, actor, entry)
            if session.get(Retrieval, id):
                return _served_before(session, actor, entry.address, id)
        return Served(id, _served(entry), None if isinstance(error, TimeoutError) else NOT_LOGGED)


def _id_to_log(session: Session, entry: Entry) -> str:
    if (
        entry.degraded
        and entry.id != entry.address.run
        and session.get(Retrieval, entry.id) is None
    ):
        # Logged apart, so that the same call is answered afresh once the fault is over.
        return digest(entry.id, [match.item.id for match in entry.chosen])
    return entry.id


def _served(entry: Entry) -> list[tuple[Item, float]]:
    return [(m.item, round(m.score, 4)) for m in entry.chosen if m.decision == "served"]


# Building a statement takes longer than running it.
@lru_cache(maxsize=1)
def _add_retrieval(db: Database) -> sa.Executable:
    return db.insert(Retrieval).on_conflict_do_nothing().returning(Retrieval.id)


def describe(actor: Actor, entry: Entry, sides: Sides, seconds: float) -> Logged:
    keeps_text = actor.rules.keep_text == "all"
    guards = sorted(entry.selection.given_guards, key=lambda item: item.id)
    choices = [
        Choice(
            id=match.item.id,
            score=round(match.score, 4),
            decision=match.decision,
            side=sides.lessons.get(match.item.id),
        )
        for match in entry.chosen
    ]
    return Logged(
        id=entry.id,
        query=entry.situation.request if keeps_text else "",
        domain=entry.address.domain,
        chosen=choices,
        overall=sides.overall,
        facts=[item.id for item in (*entry.selection.facts, *guards)],
        examples=[example.id for example in entry.selection.examples],
        versions={item.id: item.version for item in entry.selection.items},
        by_knowledge_api=entry.by_knowledge_api,
        milliseconds=seconds * 1000,
        to_judge=entry.to_judge if keeps_text else None,
        created_at=now(),
    )


def add(db: Database, session: Session, actor: Actor, run: Run, logged: Logged) -> bool:
    """Add the retrieval to its run. False if it is there already."""
    is_drawn = logged.overall or any(choice["side"] for choice in logged.chosen)
    earlier = _sides_so_far(session, run.conversation_id) if is_drawn else Sides()
    served = [choice["id"] for choice in logged.chosen if choice["decision"] == "served"]
    of_facts = {id: logged.versions[id] for id in logged.facts if id in logged.versions}
    others = {*logged.examples, *(choice["id"] for choice in logged.chosen)}
    versions = {id: version for id, version in logged.versions.items() if id in others}
    row = logged.model_dump(exclude={"facts", "versions"}) | {
        "workspace_id": actor.workspace_id,
        "app": actor.name,
        "run_id": run.id,
        "fact_set_id": _fact_set(db, session, actor, logged.facts, of_facts),
        "examples": logged.examples or None,
        "versions": versions or None,
        "relevant": len(logged.chosen),
        "served": len(served),
    }
    if session.connection().scalar(_add_retrieval(db), row) is None:
        return False
    _count(db, session, run, served)
    _enrol(session, run, logged.id, _entered_now(actor, logged, earlier))
    if logged.to_judge:
        queue.enqueue(session, actor.workspace_id, "teach", logged.id)
    return True


def _fact_set(
    db: Database, session: Session, actor: Actor, ids: list[str], versions: dict[str, int]
) -> str | None:
    if not ids:
        return None
    id = digest(ids, versions)
    row = {"id": id, "workspace_id": actor.workspace_id, "ids": ids, "versions": versions}
    session.connection().execute(insert_if_new(db.engine.name, FactSet), row)
    return id


def _enrol(session: Session, run: Run, retrieval_id: str, sides: dict[str, Assignment]) -> None:
    """One person is one voice, so only their first conversation counts in an experiment."""
    end_user, entered = run.conversation.end_user, set()
    if end_user and sides:
        theirs = sa.select(Enrolment.subject, Enrolment.experiment).filter_by(end_user=end_user)
        entered = set(map(tuple, session.execute(theirs.where(Enrolment.subject.in_(sides)))))
    session.add_all(
        Enrolment(
            retrieval_id=retrieval_id,
            subject=id,
            end_user=end_user,
            **side | {"rate": str(side["rate"])},
        )
        for id, side in sides.items()
        if (id, side["experiment"]) not in entered
    )


def decide(session: Session, actor: Actor, entry: Entry) -> Sides:
    """Set each chosen lesson's decision: shadow mode and the holdout may keep it back."""
    found = is_measured(actor, entry) and addresses.conversation_at(session, actor, entry.address)
    return _decide(actor, entry, _sides_so_far(session, found.id) if found else Sides())


def _decide(actor: Actor, entry: Entry, earlier: Sides) -> Sides:
    lessons = [match.item for match in entry.chosen]
    if actor.rules.shadow_mode:
        for match in entry.chosen:
            match.decision = "shadow_mode"
        return Sides(lessons=dict.fromkeys(lesson.id for lesson in lessons))
    guards, conversation = entry.selection.guards, _drawn_for(actor, entry.address)

    def draw(matches: Sequence[Match]) -> Sides:
        drawn = [match.item for match in matches if not match.item.is_steady]
        return experiments.draw_sides(
            earlier, drawn, conversation, actor.rules, has_guards=bool(guards)
        )

    # A guard has the side that it will get if it matches, and enters no experiment until then.
    sides, ahead = draw(entry.chosen), draw(guards)
    for match in (*entry.chosen, *guards):
        id = match.item.id
        is_withheld = (sides if id in sides.lessons else ahead).withholds(id)
        match.decision = "withheld" if is_withheld and not match.item.is_steady else "served"
    return sides


def _drawn_for(actor: Actor, address: Address) -> str:
    """The same before the conversation is stored as after, so that parallel calls agree."""
    if conversation := address.conversation or address.conversation_id:
        return digest(actor.name, conversation, *filter(None, [address.end_user]))
    return str(address.run)


def is_measured(actor: Actor, entry: Entry) -> bool:
    has_lessons = entry.chosen or entry.selection.guards
    return bool(actor.rules.holdout_rate and not actor.rules.shadow_mode and has_lessons)


def _sides_so_far(session: Session, conversation_id: str) -> Sides:
    """A conversation keeps its sides, even if the rate has changed since they were drawn."""
    logged = retrievals.of_conversation(session, conversation_id)
    choices = (choice for row in reversed(logged) for choice in row.chosen)
    return Sides(
        next(filter(None, (row.overall for row in logged)), None),
        {c["id"]: c["side"] for c in choices if c["decision"] != "shadow_mode"},
    )


def _entered_now(actor: Actor, logged: Logged, earlier: Sides) -> dict[str, Assignment]:
    new = {x["id"]: x["side"] for x in logged.chosen if x["id"] not in earlier.lessons}
    if not earlier.overall:
        new[experiments.overall_id(actor.workspace_id)] = logged.overall
    return {id: side for id, side in new.items() if side}


def _count(db: Database, session: Session, run: Run, served: Sequence[str]) -> None:
    """The lessons' counts go last and in the order of their ids, so that no two writers deadlock."""

    def add_counts(_: Session) -> None:
        counts = sorted(session.info.pop("served").items())
        rows = [{"experience_id": id, "count": count} for id, count in counts]
        session.connection().execute(upsert(db.engine.name, RetrievedCount, added=("count",)), rows)

    if not served:
        return
    if "served" not in session.info:
        sa.event.listen(session, "before_commit", add_counts, once=True)
    session.info.setdefault("served", Counter()).update(served)
    rows = [{"experience_id": id, "run_id": run.id} for id in served]
    session.connection().execute(insert_if_new(db.engine.name, Serving), rows)


def _served_before(session: Session, actor: Actor, address: Address, retrieval_id: str) -> Served:
    if actor.rules.shadow_mode:
        return Served(retrieval_id, [])
    chosen = session.get_one(Retrieval, retrieval_id).chosen
    scores = {choice["id"]: choice["score"] for choice in chosen if choice["decision"] == "served"}
    audience = Audience.of(actor, address.domain, address.end_user)
    lessons = {
        lesson.id: lesson
        for lesson in session.scalars(sa.select(Item).where(Item.id.in_(scores))).all()
        if holds(lesson, audience, now(), partial(session.get, Item))
    }
    return Served(retrieval_id, [(lessons[id], x) for id, x in scores.items() if id in lessons])
