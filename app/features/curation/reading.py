"""Lists of lessons, the review queue and a lesson's history."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import repository
from app.core.lessons.models import Event, Item
from app.core.lessons.replies import EventOut, ExperienceOut
from app.core.lessons.schemas import HistoryRequest
from app.core.workspaces.actor import Actor
from app.kit.database.engine import Database
from app.kit.paging import Page, PageRequest, newest_first


def one(db: Database, actor: Actor, id: str) -> ExperienceOut:
    with db.read() as session:
        return ExperienceOut.model_validate(repository.get(session, actor, id))


def page_of(db: Database, query: sa.Select[Item], page: PageRequest) -> Page[ExperienceOut]:
    with db.read() as session:
        lessons, cursor = newest_first(session, query, Item.id, page)
    return Page(items=list(map(ExperienceOut.model_validate, lessons)), next_cursor=cursor)


def waiting(session: Session, actor: Actor, page: PageRequest) -> tuple[Sequence[Item], str | None]:
    """One page of the queue and the next one's cursor: by how many people said it, then newest first."""
    query = repository.in_workspace(actor).filter_by(in_review=True)
    if page.cursor:
        said_by = session.scalar(sa.select(Item.said_by).filter_by(id=page.cursor)) or 0
        query = query.where(sa.tuple_(Item.said_by, Item.id) < (said_by, page.cursor))
    ordered = query.order_by(Item.said_by.desc(), Item.id.desc())
    found = session.scalars(ordered.limit(page.limit + 1)).all()
    return found[: page.limit], found[page.limit - 1].id if len(found) > page.limit else None


def review_queue(db: Database, actor: Actor, page: PageRequest) -> Page[ExperienceOut]:
    with db.read() as session:
        lessons, cursor = waiting(session, actor, page)
    return Page(items=list(map(ExperienceOut.model_validate, lessons)), next_cursor=cursor)


def history_of(db: Database, actor: Actor, id: str, page: HistoryRequest) -> Page[EventOut]:
    query = sa.select(Event).where(Event.lesson_id == id).order_by(Event.version.desc())
    if not page.feedback:
        query = query.where(Event.action != "feedback")
    if page.cursor:
        query = query.where(Event.version < page.cursor)
    with db.read() as session:
        repository.get(session, actor, id, even_deleted=True)
        events = list(map(EventOut.model_validate, session.scalars(query.limit(page.limit + 1))))
        if len(events) > page.limit:
            return Page(items=events[: page.limit], next_cursor=str(events[page.limit - 1].version))
        # The last page goes on with the lessons that were merged into this one.
        merged = (
            sa.select(Event).join(Item).filter_by(workspace_id=actor.workspace_id, merged_into=id)
        )
        earlier = session.scalars(merged.order_by(Event.created_at.desc()).limit(page.limit))
        return Page(items=[*events, *map(EventOut.model_validate, earlier)])


def last_version_outside_bin(db: Database, actor: Actor, id: str) -> int:
    latest = sa.select(Event).filter_by(lesson_id=id).order_by(Event.version.desc())
    with db.read() as session:
        repository.get(session, actor, id, even_deleted=True)
        return next(
            (x.version for x in session.scalars(latest) if x.after["status"] != "deleted"), 1
        )
