"""Writes an item for a caller, and reads items, the review queue and an item's history."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge import admission, changes, replacing, repository
from app.core.knowledge.history import ChangeSet
from app.core.knowledge.models import Event, Item, ReviewReason
from app.core.knowledge.replies import EventOut, ExperienceOut, ExperienceWritten
from app.core.knowledge.schemas import FIELDS_OF, ExperienceCreate, HistoryRequest, WrittenInput
from app.core.knowledge.triggers import all_texts
from app.core.record import sources
from app.core.workspaces import receipts
from app.core.workspaces.actor import Actor
from app.core.workspaces.receipts import KeyedRequest
from app.kit.database.engine import Database
from app.kit.paging import Page, PageRequest, newest_first
from app.kit.text import shorten
from app.search.writer import IndexWriter

_OF_A_LESSON = ("wrong_action", "tool", "parameters")


def create(
    db: Database,
    writer: IndexWriter,
    actor: Actor,
    draft: Item,
    keyed: KeyedRequest | None = None,
    *,
    doubts: Sequence[ReviewReason] = (),
) -> ChangeSet:
    """The change's `item` is the draft or, since an equal one is not stored twice, its twin."""
    with (
        db.write(actor.workspace_id) as session,
        changes.apply(session, actor, "created") as change,
    ):
        if earlier := receipts.find(session, keyed):
            change.edit(repository.get(session, actor, earlier, even_personal=True))
            # A repeat gets the first reply.
            first = session.get(Event, (earlier, 1))
            change.id, change.is_made = first.change_id if first else None, True
        elif twin := _readable_twin(session, actor, draft):
            change.edit(twin, "edited")
            if replacing.is_replaced(session, twin):
                replacing.say_again(twin, draft)
        else:
            sources.resolve(session, actor, draft)
            change.run_id = draft.run_id
            admission.admit(change, draft, doubts)
        receipts.keep(session, keyed, change.item.id)
    writer.wait_for(actor.workspace_id, [item.id for item in change.items])
    return change


def _readable_twin(session: Session, actor: Actor, draft: Item) -> Item | None:
    """The reply shows the twin, so an app could otherwise confirm a guess at what is confidential."""
    twin = repository.twin_of(session, actor, draft)
    return None if twin and twin.confidential and actor.confined_to else twin


def as_written(change: ChangeSet, request: WrittenInput | None = None) -> ExperienceWritten:
    written = ExperienceWritten.model_validate(change.item)
    written.masked_fields = request.masked_in(change.item) if request else []
    written.change_id = change.id if change.is_made else None
    return written


def ignored_fields(request: ExperienceCreate, draft: Item, stored: Item) -> list[str]:
    """The request's unknown fields, and those that had no effect since the lesson was there already."""
    lacking = {item["kind"] for item in draft.triggers if item["text"] not in all_texts(stored)}
    differs = {
        "status": draft.status != stored.status,
        "confidence": round(draft.confidence, 2) != round(stored.confidence, 2),
        "triggers": bool(lacking - {"counter"}),
        "counter_examples": "counter" in lacking,
        "pinned": request.pinned != stored.pinned,
        "enforced": request.enforced != stored.enforced,
        "check": (request.check and request.check.model_dump()) != stored.check,
        **{
            name: stored.kind != kind and bool(getattr(request, name))
            for kind, names in FIELDS_OF.items()
            for name in names
        },
        **{x: bool(getattr(request, x)) and not getattr(stored, x) for x in _OF_A_LESSON},
        "guards": draft.guards != stored.guards,
        "expires_at": draft.expires_at != stored.expires_at,
    }
    unapplied = [name for name in request.model_fields_set if differs.get(name)]
    return sorted(shorten(name, 100) for name in (*(request.model_extra or ()), *unapplied))


def one(db: Database, actor: Actor, id: str) -> ExperienceOut:
    with db.read() as session:
        return ExperienceOut.model_validate(repository.get(session, actor, id))


def page_of(db: Database, query: sa.Select[Item], page: PageRequest) -> Page[ExperienceOut]:
    with db.read() as session:
        items, cursor = newest_first(session, query, Item.id, page)
    return Page(items=list(map(ExperienceOut.model_validate, items)), next_cursor=cursor)


def waiting(session: Session, actor: Actor, page: PageRequest) -> tuple[Sequence[Item], str | None]:
    """One page of the queue and the next one's cursor: by how many people said it, then newest first."""
    query = repository.for_review(actor)
    if page.cursor:
        said_by = session.scalar(sa.select(Item.said_by).filter_by(id=page.cursor)) or 0
        query = query.where(sa.tuple_(Item.said_by, Item.id) < (said_by, page.cursor))
    ordered = query.order_by(Item.said_by.desc(), Item.id.desc())
    found = session.scalars(ordered.limit(page.limit + 1)).all()
    return found[: page.limit], found[page.limit - 1].id if len(found) > page.limit else None


def review_queue(db: Database, actor: Actor, page: PageRequest) -> Page[ExperienceOut]:
    with db.read() as session:
        items, cursor = waiting(session, actor, page)
    return Page(items=list(map(ExperienceOut.model_validate, items)), next_cursor=cursor)


def history_of(db: Database, actor: Actor, id: str, page: HistoryRequest) -> Page[EventOut]:
    query = sa.select(Event).where(Event.item_id == id).order_by(Event.version.desc())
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
        if actor.confined_to:
            merged = merged.where(repository.IS_SHARED)
        earlier = session.scalars(merged.order_by(Event.created_at.desc()).limit(page.limit))
        return Page(items=[*events, *map(EventOut.model_validate, earlier)])


def last_version_outside_bin(db: Database, actor: Actor, id: str) -> int:
    latest = sa.select(Event).filter_by(item_id=id).order_by(Event.version.desc())
    with db.read() as session:
        repository.get(session, actor, id, even_deleted=True)
        return next(
            (x.version for x in session.scalars(latest) if x.after["status"] != "deleted"), 1
        )
