"""Groups of lessons that may say the same. Hygiene finds them, and a reviewer merges or keeps them."""

from collections.abc import Sequence
from typing import Annotated, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import Mapped, Session, mapped_column

from app.core.knowledge.history import ChangeSet
from app.core.knowledge.models import Item
from app.core.knowledge.replies import ExperienceOut
from app.core.workspaces.actor import Actor
from app.features.knowledge import editing, merging
from app.kit.database.columns import Base, WorkspaceId
from app.kit.database.engine import Database
from app.kit.errors import Invalid, NotFound
from app.kit.inputs import Folded, Input, Names, example
from app.kit.messages import say
from app.search.writer import IndexWriter

MAX_GROUPS = 20
MAX_LISTED_MEMBERS = 20


class LookAlike(Base):
    __tablename__ = "look_alikes"
    __table_args__ = (sa.Index(None, "workspace_id", "group_id"),)

    item_id: Mapped[str] = mapped_column("experience_id", primary_key=True)
    workspace_id: Mapped[WorkspaceId]
    # The id of the group's oldest lesson. None once a reviewer has chosen to keep this one.
    group_id: Mapped[str | None]
    # The lesson's at that time. An edit since takes it out of the group.
    fingerprint: Mapped[str]


class Group(BaseModel):
    id: str
    size: int
    experiences: list[ExperienceOut] = Field(description="The first 20. The best is first.")


class GroupDecision(Input):
    model_config = example(decision="keep")

    decision: Annotated[Literal["merge", "keep"], Folded]
    ids: Names | None = Field(None, description="Those to merge, into the best. Default: all.")


def _current(actor: Actor) -> sa.Select[LookAlike, Item]:
    same = (Item.id == LookAlike.item_id) & (Item.fingerprint == LookAlike.fingerprint)
    ours = sa.select(LookAlike, Item).where(LookAlike.workspace_id == actor.workspace_id)
    return ours.join(Item, same).where(Item.status == "active")


def sizes(session: Session, actor: Actor) -> dict[str, int]:
    """The groups that wait for a reviewer, the largest first."""
    size = sa.func.count()
    counted = _current(actor).with_only_columns(LookAlike.group_id, size)
    counted = counted.group_by(LookAlike.group_id).having(size > 1)
    rows = session.execute(counted.order_by(size.desc(), LookAlike.group_id))
    return {id: count for id, count in rows if id}


def join(session: Session, actor: Actor, lesson: Item, alike: Sequence[Item]) -> None:
    """Put the lessons in one group, but for a pair of which a reviewer has kept both."""
    ids = [x.id for x in (lesson, *alike)]
    known = _current(actor).where(Item.id.in_(ids))
    groups = {row.item_id: row.group_id for row in session.scalars(known)}
    kept = {id for id, group_id in groups.items() if group_id is None}
    if not (others := [x for x in alike if not {x.id, lesson.id} <= kept]):
        return
    joined = {groups.get(x.id) or x.id for x in (lesson, *others)}
    moved = sa.update(LookAlike).filter_by(workspace_id=actor.workspace_id)
    session.execute(
        moved.where(LookAlike.group_id.in_(joined - {min(joined)})).values(group_id=min(joined))
    )
    for member in (x for x in (lesson, *others) if not groups.get(x.id)):
        session.merge(
            LookAlike(
                item_id=member.id,
                workspace_id=actor.workspace_id,
                group_id=min(joined),
                fingerprint=member.fingerprint,
            )
        )


def _members(session: Session, actor: Actor, id: str) -> list[Item]:
    rows = session.execute(_current(actor).where(LookAlike.group_id == id))
    return sorted((lesson for _, lesson in rows), key=merging.worth_keeping)


def listed(db: Database, actor: Actor) -> list[Group]:
    with db.read() as session:
        groups = list(sizes(session, actor).items())[:MAX_GROUPS]
        return [
            Group(id=id, size=size, experiences=_first_few(_members(session, actor, id)))
            for id, size in groups
        ]


def _first_few(members: Sequence[Item]) -> list[ExperienceOut]:
    return [ExperienceOut.model_validate(lesson) for lesson in members[:MAX_LISTED_MEMBERS]]


def decide(
    db: Database, writer: IndexWriter, actor: Actor, id: str, request: GroupDecision
) -> ChangeSet:
    with editing.acting(db, writer, actor, "merged") as change:
        session = change.session
        if not (members := _members(session, actor, id)):
            raise NotFound(
                "There is no such group.", "List them with GET /look-alikes.", field="id"
            )
        chosen = [x for x in members if request.ids is None or x.id in request.ids]
        if (
            request.decision == "merge"
            and request.ids is not None
            and (len(chosen) < 2 or len(chosen) < len(set(request.ids)))
        ):
            raise Invalid("They can't be merged.", "Name two or more of the group.", field="ids")
        if request.decision == "keep":
            kept = sa.update(LookAlike).filter_by(workspace_id=actor.workspace_id, group_id=id)
            session.execute(kept.values(group_id=None))
        else:
            change.reason = say("With {count} look-alikes", count=len(chosen) - 1)
            keeper = change.edit(chosen[0])
            for copy in chosen[1:]:
                merging.merge(change, keeper, copy)
    return change
