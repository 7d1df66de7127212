"""Lists of lessons, the review queue and a lesson's history."""

import sqlalchemy as sa

from app.core.lessons import repository
from app.core.lessons.models import Event, Lesson
from app.core.lessons.schemas import EventOut, ExperienceOut, HistoryRequest
from app.core.workspaces.actor import Actor
from app.kit.database.engine import Database
from app.kit.paging import Page, PageRequest, newest_first


def one(db: Database, actor: Actor, id: str) -> ExperienceOut:
    with db.read() as session:
        return ExperienceOut.model_validate(repository.get(session, actor, id))


def page_of(db: Database, query: sa.Select[Lesson], page: PageRequest) -> Page[ExperienceOut]:
    with db.read() as session:
        lessons, cursor = newest_first(session, query, Lesson.id, page)
    return Page(items=list(map(ExperienceOut.model_validate, lessons)), next_cursor=cursor)


def review_queue(db: Database, actor: Actor, page: PageRequest) -> Page[ExperienceOut]:
    return page_of(db, repository.in_workspace(actor).filter_by(in_review=True), page)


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
            sa.select(Event).join(Lesson).filter_by(workspace_id=actor.workspace_id, merged_into=id)
        )
        earlier = session.scalars(merged.order_by(Event.created_at.desc()).limit(page.limit))
        return Page(items=[*events, *map(EventOut.model_validate, earlier)])
