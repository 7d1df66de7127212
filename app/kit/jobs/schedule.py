"""Turns recurring tasks into jobs. Every replica looks; the timer lets one of them act."""

from collections.abc import Mapping
from datetime import UTC, datetime

import sqlalchemy as sa
from apscheduler.schedulers.background import BackgroundScheduler

from app.kit.clock import new_id, now
from app.kit.database.engine import STORE_LOCK, Database
from app.kit.jobs import leaps
from app.kit.jobs.models import Job, Timer
from app.kit.jobs.queue import WORKSPACE_ID
from app.kit.jobs.worker import Task

TICK_SECONDS = 30


def enqueue_due(db: Database, tasks: Mapping[str, Task], at: datetime) -> list[str]:
    """Queue each due task for every workspace, and return the kinds that were due."""
    started = []
    with db.write(STORE_LOCK) as session:
        is_believed = leaps.believe(session, at)
        # Only a clock that was ahead puts a job so far off.
        session.execute(sa.update(Job).where(Job.run_at > at + leaps.LEAP).values(run_at=at))
        due_at = dict(session.execute(sa.select(Timer.kind, Timer.due_at)).all())
        for kind, task in tasks.items():
            if task.every is None or (task.goes_by_date and not is_believed):
                continue
            if at < due_at.get(kind, at) <= at + task.every + leaps.LEAP:
                continue
            session.merge(Timer(kind=kind, due_at=at + task.every))
            if kind not in due_at:
                continue  # A new store has nothing to tidy yet.
            jobs = [
                {"id": new_id(), "workspace_id": id, "kind": kind, "subject": ""}
                for id in session.scalars(sa.select(WORKSPACE_ID))
            ]
            session.execute(db.insert(Job).on_conflict_do_nothing(), jobs)
            started.append(kind)
    return started


def start(db: Database, tasks: Mapping[str, Task]) -> BackgroundScheduler:
    scheduler = BackgroundScheduler(timezone=UTC)
    scheduler.add_job(
        lambda: enqueue_due(db, tasks, now()),
        "interval",
        seconds=TICK_SECONDS,
        next_run_time=now(),
        coalesce=True,
        misfire_grace_time=None,
    )
    scheduler.start()
    return scheduler
