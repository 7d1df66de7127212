"""Whether a run followed an item. Only what was seen since the item's last change counts."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime
from typing import Literal, get_args

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, Session, mapped_column

from app.core.knowledge import history
from app.core.knowledge.models import Event
from app.kit.database.columns import Base, WorkspaceId, child_of

# From best to worst. "stopped" is a breach that enforcement kept from the user.
Result = Literal["followed", "stopped", "missed"]
_RESULTS: tuple[Result, ...] = get_args(Result)
# Approving what is served already changes none of these, and so mends nothing.
_MENDING = {*history.CONTENT, *history.REACH, "status", "guards", "check", "expires_at"}
_BY_PEOPLE = ("edited", "approved", "restored", "undone")


class Observation(Base):
    __tablename__ = "observations"
    __table_args__ = (
        sa.Index(None, "experience_id", "created_at", "result"),
        sa.Index(None, "workspace_id", "result", "created_at"),
    )

    run_id: Mapped[str] = child_of("runs", primary_key=True)
    item_id: Mapped[str] = mapped_column("experience_id", primary_key=True)
    workspace_id: Mapped[WorkspaceId]
    result: Mapped[Result] = mapped_column(sa.Text)
    # When the model was asked.
    created_at: Mapped[datetime]


def add(session: Session, new: Observation) -> bool:
    """A run counts once for an item, with its worst result. False if that changes nothing."""
    known = session.get(Observation, (new.run_id, new.item_id))
    if known and _RESULTS.index(known.result) >= _RESULTS.index(new.result):
        return False
    session.merge(new)
    return True


def changed_at(session: Session, ids: Collection[str]) -> dict[str, tuple[datetime, bool]]:
    """By item: when a person last mended it or else when it went live, and whether it is the first."""
    versions = sa.select(Event.item_id, Event.created_at, Event.action, Event.before, Event.after)
    versions = versions.where(Event.item_id.in_(ids), Event.action.not_in(("feedback", "decayed")))
    found: dict[str, tuple[datetime, bool]] = {}
    for id, at, action, before, after in session.execute(versions.order_by(Event.version)):
        is_mended = action in _BY_PEOPLE and bool(_MENDING & (before or {}).keys())
        if after["status"] == "active" and (is_mended or id not in found):
            found[id] = at, is_mended
    return found


def fixed_at(session: Session, ids: Collection[str]) -> datetime | None:
    """When the first of them went live or, if that is later, when a person last mended one."""
    times = changed_at(session, ids).values()
    mended = max((at for at, is_mended in times if is_mended), default=None)
    return mended or min((at for at, _ in times), default=None)


def counts(session: Session, ids: Collection[str], since: datetime) -> Counter[Result]:
    """Of runs. One that met several of these items counts once, with its worst result."""
    rank = sa.case({name: at for at, name in enumerate(_RESULTS)}, value=Observation.result)
    worst = sa.select(sa.func.max(rank).label("rank")).group_by(Observation.run_id)
    runs = worst.where(Observation.item_id.in_(ids), Observation.created_at >= since).subquery()
    rows = session.execute(sa.select(runs.c.rank, sa.func.count()).group_by(runs.c.rank))
    return Counter({_RESULTS[at]: count for at, count in rows})


def totals(session: Session, workspace_id: int, since: datetime) -> Counter[Result]:
    ours = sa.select(Observation.result, sa.func.count()).filter_by(workspace_id=workspace_id)
    rows = session.execute(ours.where(Observation.created_at >= since).group_by(Observation.result))
    return Counter(dict(rows.all()))
