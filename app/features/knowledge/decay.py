"""What time does to items: confidence falls without use, and last days pass."""

from datetime import UTC, datetime, timedelta
from itertools import count

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge import changes, confidence, gate
from app.core.knowledge.models import Item
from app.core.knowledge.replies import DecayChange, DecayReport
from app.core.knowledge.schemas import DecayRequest
from app.core.workspaces.actor import Actor, background_actor
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Invalid
from app.kit.jobs import leaps
from app.kit.jobs.models import Job
from app.kit.messages import say
from app.kit.priority import yielding

BATCH_SIZE = 500
MEASURED_WHILE_USED_WITHIN = timedelta(days=30)
MAX_REPORTED_CHANGES = 1000


def run(db: Database, actor: Actor, request: DecayRequest) -> DecayReport:
    if request.as_of and not request.dry_run:
        raise Invalid("A date is for dry runs only.", "Add `dry_run: true`.", field="as_of")
    with db.read() as session:
        at = request.as_of or leaps.believed_time(session)
    at = at if at.tzinfo else at.replace(tzinfo=UTC)
    report = DecayReport(dry_run=request.dry_run)
    active = sa.select(Item).filter_by(workspace_id=actor.workspace_id, status="active")
    cursor = ""
    for _ in yielding(count()):
        # A batch a transaction, so that feedback never waits long for the lock.
        with db.read() if request.dry_run else db.write(actor.workspace_id) as session:
            batch = active.where(Item.id > cursor).order_by(Item.id).limit(BATCH_SIZE)
            if not (lessons := session.scalars(batch).all()):
                break
            cursor = lessons[-1].id
            for change, lesson in ((_due(actor, lesson, at), lesson) for lesson in lessons):
                if change:
                    _count(report, change)
                if change and not request.dry_run:
                    _apply(session, actor, lesson, change)
    return report


def _due(actor: Actor, lesson: Item, at: datetime) -> DecayChange | None:
    if lesson.is_steady:
        return None
    after = min(confidence.decayed(lesson, actor.rules, at), lesson.confidence)
    in_use = lesson.verdict == "helps" or at - lesson.anchored_at < MEASURED_WHILE_USED_WITHIN
    archived = after < actor.rules.archive_below and not (
        in_use and confidence.is_spared(lesson, actor.rules)
    )
    # Guessed failures brought it to the threshold, and a day's decay must not finish their work.
    archived &= not (in_use and gate.reason("complained_of") in lesson.review_reasons)
    if after == lesson.confidence and not archived:
        return None
    return DecayChange(id=lesson.id, before=lesson.confidence, after=after, archived=archived)


def _count(report: DecayReport, change: DecayChange) -> None:
    report.decayed += change.after < change.before
    report.archived += change.archived
    if len(report.changes) < MAX_REPORTED_CHANGES:
        report.changes.append(change)


def _apply(session: Session, actor: Actor, lesson: Item, change: DecayChange) -> None:
    # A daily event for the fourth decimal would bury the history.
    if not change.archived and round(change.after, 2) == round(change.before, 2):
        lesson.confidence = change.after
        return
    with changes.routine(
        session,
        actor,
        lesson,
        "archived" if change.archived else "decayed",
        say("Not adopted lately"),
    ):
        lesson.confidence = change.after
        if change.archived:
            gate.settle(lesson, "archived")


def scheduled(db: Database, job: Job) -> None:
    with db.read() as session:
        actor = background_actor(session, job.workspace_id, "schedule")
    run(db, actor, DecayRequest())


def hold_expired(db: Database, workspace_id: int) -> None:
    """Put those whose date has passed in the review queue. Serving does not wait for this."""
    expired = sa.select(Item).filter_by(workspace_id=workspace_id, status="active")
    batch = expired.where(Item.expires_at <= now()).limit(BATCH_SIZE)
    with db.read() as session:
        if session.scalar(batch) is None:
            return
    while True:
        with db.write(workspace_id) as session:
            if not (lessons := session.scalars(batch).all()):
                return
            actor = background_actor(session, workspace_id, "schedule")
            for lesson in lessons:
                with changes.routine(session, actor, lesson, "expired"):
                    gate.follow_expiry(lesson, now())
