"""What people and the model have done to the knowledge, newest first."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from app.core.knowledge.models import Change, Event, Item
from app.core.knowledge.replies import VersionFields
from app.core.record import sources
from app.core.record.cases import Case
from app.core.workspaces.actor import Actor
from app.kit.database.engine import Database
from app.kit.errors import NotFound
from app.kit.inputs import Name
from app.kit.messages import Said
from app.kit.paging import Page, PageRequest, newest_first

ITEMS_SHOWN = 20


class ChangeFilter(PageRequest):
    by_reviewer: bool | None = Field(None, description="False lists what no reviewer did.")
    unreviewed: bool = Field(False, description="Only those that put an item on without review.")
    experience_id: Name | None = Field(None, description="Only those that touched this item.")


class ChangedItem(BaseModel):
    experience_id: str
    version: int = Field(description="The last one that the change made.")
    before: VersionFields | None = Field(
        description="The old values of the fields that it changed. Null for a new item."
    )
    after: VersionFields


class ChangeOut(BaseModel, from_attributes=True):
    id: str
    action: str
    actor: str
    by_reviewer: bool
    reason: Said | None
    run_id: str | None = Field(description="The run that it was learned from.")
    undoes: str | None = Field(description="For an undo, the change that it took back.")
    undone: bool = Field(validation_alias="is_undone")
    created_at: datetime
    item_count: int = 0
    items: list[ChangedItem] = Field([], description="The first 20.")
    case_ids: list[str] = Field([], description="The tests of those items.")


def get(session: Session, actor: Actor, id: str) -> Change:
    change = session.get(Change, id)
    if change is None or change.workspace_id != actor.workspace_id:
        raise NotFound("There is no such change.", "List them with GET /changes.", field="id")
    return change


def _standing(actor: Actor) -> sa.Select[Change]:
    """A change whose items have all been erased or purged has nothing left to show."""
    ours = sa.select(Change).filter_by(workspace_id=actor.workspace_id)
    return ours.where(sa.exists().where(Event.change_id == Change.id))


def _unreviewed(actor: Actor) -> sa.Select[Change]:
    live = sa.select(Item.stated_in).filter_by(
        workspace_id=actor.workspace_id, status="active", reviewed=False, for_user=None
    )
    return _standing(actor).filter_by(by_reviewer=False).where(Change.id.in_(live))


def page_of(db: Database, actor: Actor, wanted: ChangeFilter) -> Page[ChangeOut]:
    query = _unreviewed(actor) if wanted.unreviewed else _standing(actor)
    if not wanted.experience_id:
        # What users say of themselves would bury the rest.
        shared = sa.select(Event.item_id).join(Item).where(Item.for_user.is_(None))
        query = query.where(
            Change.by_reviewer | shared.where(Event.change_id == Change.id).exists()
        )
    if wanted.by_reviewer is not None:
        query = query.filter_by(by_reviewer=wanted.by_reviewer)
    if wanted.experience_id:
        touched = sa.select(Event.change_id).filter_by(item_id=wanted.experience_id)
        query = query.where(Change.id.in_(touched))
    with db.read() as session:
        found, cursor = newest_first(session, query, Change.id, wanted)
        return Page(items=_described(session, actor, found), next_cursor=cursor)


def one(db: Database, actor: Actor, id: str) -> ChangeOut:
    with db.read() as session:
        return _described(session, actor, [get(session, actor, id)])[0]


def count_unreviewed(db: Database, actor: Actor, since: datetime) -> int:
    with db.read() as session:
        counted = _unreviewed(actor).where(Change.created_at >= since).subquery()
        return session.scalar(sa.select(sa.func.count()).select_from(counted)) or 0


def _described(session: Session, actor: Actor, changes: Sequence[Change]) -> list[ChangeOut]:
    described = list(map(ChangeOut.model_validate, changes))
    labels = sources.labels(session, [change.run_id for change in changes])
    for change in described:
        change.run_id = labels.get(change.run_id or "")
        touched = sa.select(Event.item_id).filter_by(change_id=change.id).distinct()
        count = sa.select(sa.func.count()).select_from(touched.subquery())
        change.item_count = session.scalar(count) or 0
        first = session.scalars(touched.order_by(Event.item_id.desc()).limit(ITEMS_SHOWN)).all()
        change.items = _items(session, change.id, first)
    tests = sa.select(Case.id, Case.lesson_ids).filter_by(workspace_id=actor.workspace_id)
    tests_of = defaultdict(list)
    for id, item_ids in session.execute(tests):
        for item_id in item_ids:
            tests_of[item_id].append(id)
    for change in described:
        change.case_ids = sorted({id for x in change.items for id in tests_of[x.experience_id]})
    return described


def _items(session: Session, change_id: str, ids: Collection[str]) -> list[ChangedItem]:
    """What the model later found it to replace is a second version, shown with the first."""
    made = sa.select(Event).filter_by(change_id=change_id).where(Event.item_id.in_(ids))
    items: dict[str, ChangedItem] = {}
    for event in session.scalars(made.order_by(Event.created_at, Event.version)):
        before = event.before
        if earlier := items.get(event.item_id):
            before = earlier.before and (before or {}) | earlier.before
        items[event.item_id] = ChangedItem(
            experience_id=event.item_id, version=event.version, before=before, after=event.after
        )
    return list(items.values())
