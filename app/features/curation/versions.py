"""Which of a lesson's versions a person made, and whether one is in another's way."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import history
from app.core.lessons.models import Event, Lesson
from app.core.lessons.schemas import FIELDS_OF
from app.core.workspaces.actor import Actor
from app.features.curation.decay import UNUSED
from app.kit.database.engine import Database
from app.kit.errors import Conflict
from app.kit.messages import say

# Feedback, decay and hints make versions too, and are in nobody's way.
_ROUTINE = ("feedback", "decayed", "evidence", "trigger", "erased")
_DECIDED = {
    *history.CONTENT,
    *history.REACH,
    "guards",
    "expires_at",
    "confidence",
    "status",
    "in_review",
}


def require_unchanged(session: Session, lesson: Lesson, seen: int | None) -> None:
    if seen is None:
        return
    since = sa.select(Event).where(Event.lesson_id == lesson.id, Event.version > seen)
    for event in session.scalars(
        since.where(Event.action.not_in(_ROUTINE)).order_by(Event.version.desc())
    ):
        if event.reason != UNUSED and (event.before or {}).keys() & _DECIDED:
            raise Conflict(
                say(
                    "It has been {action} by {name} since you saw it.",
                    action=say(event.action),
                    name=event.actor,
                ),
                "Nothing was saved. Look at it as it is now, and send your change again.",
                field="version",
            )


def made_since(db: Database, actor: Actor, ids: Sequence[str], start: datetime) -> dict[str, int]:
    """By lesson, the last version that this actor has made since then.

    With them come the facts and examples that gave way to one of them, or came back.
    """
    along = sa.select(Lesson.id).filter_by(workspace_id=actor.workspace_id)
    along = along.where(Lesson.kind.in_(FIELDS_OF), Lesson.updated_at >= start)
    query = sa.select(Event.lesson_id, sa.func.max(Event.version)).where(
        Event.lesson_id.in_(ids)
        | (Event.lesson_id.in_(along) & Event.action.in_(("linked", "restored"))),
        Event.created_at >= start,
        Event.actor == actor.name,
        Event.action.not_in(_ROUTINE),
    )
    with db.read() as session:
        return dict(session.execute(query.group_by(Event.lesson_id)).all())
