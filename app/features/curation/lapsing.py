"""Puts lessons whose date has passed in the review queue. Serving does not wait for this."""

import sqlalchemy as sa

from app.core.lessons import changes, gate
from app.core.lessons.models import Item
from app.core.workspaces.actor import background_actor
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.jobs.models import Job

BATCH_SIZE = 500


def scheduled(db: Database, job: Job) -> None:
    expired = sa.select(Item).filter_by(workspace_id=job.workspace_id, status="active")
    batch = expired.where(Item.expires_at <= now()).limit(BATCH_SIZE)
    while True:
        with db.write(job.workspace_id) as session:
            if not (lessons := session.scalars(batch).all()):
                return
            actor = background_actor(session, job.workspace_id, "schedule")
            for lesson in lessons:
                with changes.routine(session, actor, lesson, "expired"):
                    gate.follow_expiry(lesson, now())
