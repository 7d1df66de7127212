"""A durable queue. A job is leased, so that one whose worker died is taken up again."""

import threading
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import cache

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.kit.clock import new_id, now
from app.kit.database.engine import Database, insert_into
from app.kit.jobs.models import Job

# Only its id is needed here, and its model belongs to a higher layer.
WORKSPACE_ID = sa.table("workspaces", sa.column("id", sa.Integer)).c.id
# Set when this process has committed a job, so that a worker need not wait for its next poll.
work_arrived = threading.Event()


class Postpone(Exception):
    """Raised by a job that can't be done yet. Without `seconds`, the waits grow."""

    def __init__(self, seconds: float | None = None) -> None:
        self.seconds = seconds


class NextTurn(Exception):
    """Raised by a job that has more to do. It goes on once other jobs have had their turn."""


class LeaseLost(Exception):
    """Another worker has the job now, so this one's result must not be kept."""


@cache
def _add_job(dialect: str, *, waits_anew: bool) -> sa.Insert:
    insert = insert_into(dialect, Job)
    run_at = insert.excluded.run_at
    return insert.on_conflict_do_update(
        index_elements=[Job.workspace_id, Job.kind, Job.subject],
        set_={"run_at": run_at},
        where=Job.lease.is_(None) if waits_anew else Job.lease.is_(None) & (run_at < Job.run_at),
    )


def enqueue(
    session: Session,
    workspace_id: int,
    kind: str,
    subject: str = "",
    *,
    delay: float = 0,
    waits_anew: bool = False,
) -> None:
    """Add a job, unless the same one waits already. Call it under the workspace's lock.

    One that waits keeps the earlier of the two times, unless it `waits_anew`.
    """
    run_at = now() + timedelta(seconds=delay)
    job = {"workspace_id": workspace_id, "kind": kind, "subject": subject, "run_at": run_at}
    session.execute(_add_job(session.get_bind().dialect.name, waits_anew=waits_anew), job)
    if not session.info.get("has_jobs"):
        session.info["has_jobs"] = True
        sa.event.listen(session, "after_commit", lambda _: work_arrived.set())


def hurry(session: Session, workspace_id: int, kind: str) -> None:
    waiting = sa.update(Job).filter_by(workspace_id=workspace_id, kind=kind, lease=None)
    session.execute(waiting.values(run_at=now()))


def is_due(session: Session, workspace_id: int, kind: str) -> bool:
    """Whether a job of this kind is waiting for a worker."""
    due = sa.exists().where(Job.workspace_id == workspace_id, Job.kind == kind, Job.run_at <= now())
    return bool(session.scalar(sa.select(due)))


# Built once, since they run for every job.
_IS_DUE = (Job.run_at <= sa.bindparam("now")) & Job.kind.in_(sa.bindparam("kinds", expanding=True))
_WITH_WORK = sa.select(WORKSPACE_ID).where(
    sa.exists().where(Job.workspace_id == WORKSPACE_ID, _IS_DUE)
)
_NEXT = (
    sa.select(Job)
    .where(Job.workspace_id == sa.bindparam("workspace_id"), _IS_DUE)
    .order_by(Job.run_at)
    .limit(1)
    .with_for_update(skip_locked=True)
)


def workspaces_with_work(db: Database, kinds: Collection[str]) -> list[int]:
    with db.read() as session:
        return list(session.scalars(_WITH_WORK, {"now": now(), "kinds": list(kinds)}))


def claim(db: Database, workspace_id: int, kinds: Collection[str], until: datetime) -> Job | None:
    wanted = {"workspace_id": workspace_id, "now": now(), "kinds": list(kinds)}
    with db.write(None) as session:
        if job := session.scalar(_NEXT, wanted):
            job.crashes += job.lease is not None
            job.lease, job.run_at = new_id(), until
        return job


def renew(db: Database, leases: Collection[str], until: datetime) -> None:
    with db.write(None) as session:
        session.execute(sa.update(Job).where(Job.lease.in_(leases)).values(run_at=until))


def release(
    db: Database, job: Job, *, seconds: float, crashes: int, has_advanced: bool = False
) -> None:
    values = {
        "lease": None,
        "run_at": now() + timedelta(seconds=seconds),
        "postponed": 0 if has_advanced else job.postponed + 1,
        "crashes": crashes,
    }
    with db.write(None) as session:
        session.execute(sa.update(Job).filter_by(id=job.id, lease=job.lease).values(values))


def expire_leases(db: Database) -> None:
    """Free every leased job. Only for a store that no other process can have open."""
    with db.write(None) as session:
        session.execute(sa.update(Job).where(Job.lease.is_not(None)).values(run_at=now()))


def finish(session: Session, job: Job) -> None:
    """Delete the job in the transaction that keeps its result, so that it counts once."""
    held = sa.delete(Job).filter_by(id=job.id, lease=job.lease).returning(Job.id)
    if session.scalar(held) is None:
        raise LeaseLost
