"""What a run taught outlives it, and holds its `id`. Once the run is gone, its source says whose it was."""

from collections.abc import Collection, Sequence
from datetime import datetime, timedelta
from itertools import islice

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, Session, aliased, mapped_column

from app.core.knowledge.models import Item
from app.core.record import addresses
from app.core.record.addresses import alias_for
from app.core.record.models import NameKind, Run, RunAlias
from app.core.workspaces.actor import Actor
from app.kit.clock import new_id, now
from app.kit.database.columns import Base, WorkspaceId
from app.kit.database.engine import insert_if_new

# An agent may write a lesson during a run that it reports only afterwards.
AWAITED_FOR = timedelta(days=1)
IDS_AT_ONCE = 500


class Source(Base):
    """One name of a run that is not in the record: its own, its conversation's or its user's."""

    __tablename__ = "sources"
    __table_args__ = (sa.Index(None, "workspace_id", "name"), {"sqlite_with_rowid": False})

    run_id: Mapped[str] = mapped_column(primary_key=True)
    # See `addresses.alias_for`. Or the id of the run that this one was a part of.
    name: Mapped[str] = mapped_column(primary_key=True)
    workspace_id: Mapped[WorkspaceId]
    # This name is the run's `label`.
    is_label: Mapped[bool]
    # Set if a caller only named the run. One of that name that begins by then is this one.
    awaited_until: Mapped[datetime | None]


_NAMED = sa.select(Source.run_id).filter_by(
    workspace_id=sa.bindparam("workspace_id"), name=sa.bindparam("name")
)
# Built once, since every new run has it run.
_AWAITED = _NAMED.where(
    Source.awaited_until.between(sa.bindparam("earliest"), sa.bindparam("latest"))
)


def _add(
    session: Session,
    workspace_id: int,
    run_id: str,
    names: Collection[str],
    label: str | None = None,
    awaited_until: datetime | None = None,
) -> None:
    shared = {"workspace_id": workspace_id, "run_id": run_id, "awaited_until": awaited_until}
    rows = [shared | {"name": name, "is_label": name == label} for name in names]
    session.connection().execute(insert_if_new(session.get_bind().dialect.name, Source), rows)


def keep(session: Session, run: Run) -> None:
    """The run is about to expire. Keep every name by which an erasure would have found it."""
    conversation = run.conversation
    own: list[tuple[NameKind, str | None]] = [
        ("run", run.name),
        ("conversation", conversation.id),
        ("conversation", conversation.name),
        ("user", conversation.end_user),
    ]
    names = {alias_for(kind, name) for kind, name in own if name}
    names.update(session.scalars(sa.select(RunAlias.name).filter_by(run_id=run.id)))
    _add(session, run.workspace_id, run.id, names, run.label)


def pass_on(session: Session, part: Run, whole: Run) -> None:
    """The part is about to be deleted. What it taught is then erased with the whole."""
    _add(session, whole.workspace_id, part.id, [whole.id])


def _awaited(session: Session, workspace_id: int, name: str, at: datetime) -> str | None:
    span = {"earliest": at, "latest": at + 2 * AWAITED_FOR}
    found: str | None = session.connection().scalar(
        _AWAITED, {"workspace_id": workspace_id, "name": name} | span
    )
    return found


def id_for_new_run(session: Session, workspace_id: int, name: str | None) -> str:
    """An awaited run gets the id that its lessons hold already."""
    if name and (id := _awaited(session, workspace_id, name, now())):
        remove(session, workspace_id, [id])
        return id
    return new_id()


def id_of(session: Session, actor: Actor, name: str, at: datetime) -> str:
    """The run that a caller meant by this name at that time. Of several, it is the last one heard of."""
    with session.no_autoflush:
        named = addresses.runs_named(session, actor.workspace_id, name)
    if begun := [x for x in named if addresses.reaches(actor, x) and x.created_at <= at]:
        return max(begun, key=lambda run: run.updated_at).id
    if not (id := _awaited(session, actor.workspace_id, name, at)):
        _add(session, actor.workspace_id, id := new_id(), [name], name, at + AWAITED_FOR)
    return id


def resolve(session: Session, actor: Actor, draft: Item) -> None:
    """A caller's draft has the caller's name as its `run_id`. Put the run's id in its place."""
    if draft.run_id:
        draft.run_id = id_of(session, actor, draft.run_id, now())
        draft.triggers = [hint | {"run_id": draft.run_id} for hint in draft.triggers]


def labels(session: Session, ids: Collection[str | None]) -> dict[str, str]:
    """By id, the `label` of each of these runs, in the record or not."""
    found = {id: id for id in ids if id}
    waiting = iter(list(found))
    while some := list(islice(waiting, IDS_AT_ONCE)):
        gone = sa.select(Source.run_id, Source.name).where(Source.run_id.in_(some), Source.is_label)
        found.update(session.execute(gone).all())
        found |= {x.id: x.label for x in session.scalars(sa.select(Run).where(Run.id.in_(some)))}
    return found


def named(session: Session, workspace_id: int, kind: NameKind, name: str) -> Sequence[str]:
    """The ids of the runs that had this name, conversation or user."""
    wanted = {"workspace_id": workspace_id, "name": alias_for(kind, name)}
    return session.scalars(_NAMED, wanted).all()


def remove(session: Session, workspace_id: int, run_ids: Collection[str]) -> None:
    ours = sa.delete(Source).filter_by(workspace_id=workspace_id)
    session.connection().execute(ours.where(Source.run_id.in_(run_ids)))


def may_be_quoted(workspace_id: int) -> sa.ColumnElement[bool]:
    """Whether a run's conversation taught nothing confidential, whose words any turn may hold."""
    source = aliased(Run)
    telling = sa.select(source.conversation_id).join(Item, Item.run_id == source.id)
    return Run.conversation_id.not_in(
        telling.where(Item.workspace_id == workspace_id, Item.confidential)
    )
