"""Pulls likes and dislikes. Dify has no webhook for them, and no word for one that is revoked."""

from contextlib import suppress
from datetime import timedelta
from functools import cache
from itertools import takewhile

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.adapters.dify import MAX_PAGES, PAGE_SIZE, DifyClient, DifyError, Feedback, Message
from app.core.record import record
from app.core.record.addresses import Address, end_user
from app.core.record.models import DifyRating, Run
from app.core.record.tombstones import WasErased
from app.core.workspaces.actor import Actor, background_actor
from app.core.workspaces.models import DifyConnection
from app.entry.dify import connections, messages
from app.entry.dify.schemas import SyncReport
from app.features.feedback import joining
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.jobs.models import Job
from app.kit.messages import to_data
from app.kit.text import digest

# Edits and revocations are followed for ratings up to this age.
WINDOW = timedelta(days=30)


def scheduled(db: Database, job: Job) -> None:
    for connection in connections.of_workspace(db, job.workspace_id):
        if not connection.dataset_id:
            sync(db, connection)


def sync(db: Database, connection: DifyConnection) -> SyncReport:
    report = SyncReport()
    try:
        with DifyClient(connection.base_url, connection.api_key) as dify:
            _pull(db, connection, dify, report)
    except DifyError as error:
        report.error = str(error)
    with db.write(None) as session:
        done = {
            "synced_at": now(),
            "last_sync": report.model_dump() | {"said": to_data(report.error)},
        }
        session.execute(sa.update(DifyConnection).filter_by(id=connection.id).values(done))
    return report


def _pull(db: Database, connection: DifyConnection, dify: DifyClient, report: SyncReport) -> None:
    with db.read() as session:
        actor = background_actor(session, connection.workspace_id, connection.name)
        known = {
            r.message_id: r
            for r in session.scalars(sa.select(DifyRating).filter_by(connection_id=connection.id))
        }
    since = now() - min(WINDOW, timedelta(days=actor.rules.log_retention_days))
    fetched = list(takewhile(lambda item: item.created_at >= since, dify.feedbacks()))
    if len(fetched) == MAX_PAGES * PAGE_SIZE:
        since = fetched[-1].created_at
    # A user and an admin may both rate a message. A dislike wins.
    current = {
        item.message_id: item
        for item in sorted(fetched, key=lambda item: (item.rating == "dislike", item.created_at))
    }

    @cache
    def conversation(id: str, user: str | None) -> dict[str, Message]:
        return {message.id: message for message in dify.messages(id, user)} if user else {}

    for item in current.values():
        fingerprint, seen = digest(item.rating, item.content), known.get(item.message_id)
        is_new = seen is None or seen.fingerprint != fingerprint
        if seen and seen.run_id and not is_new:
            continue
        with db.read() as session:
            is_joined = messages.run_with_message(session, actor, item.message_id) is not None
        message = user = None
        if is_new and not is_joined:
            user = item.from_end_user_id and dify.user_of(item.from_end_user_id)
            message = conversation(item.conversation_id, user).get(item.message_id)
        with db.write(actor.workspace_id) as session:
            run = _run_of(session, actor, connection, item, message, user)
            if run:
                messages.rate(session, actor, run, item.rating, item.content)
            key = {"connection_id": connection.id, "message_id": item.message_id}
            session.merge(
                DifyRating(
                    **key,
                    fingerprint=fingerprint,
                    run_id=run and run.id,
                    rated_at=item.created_at,
                )
            )
        report.applied += run is not None
        report.unmatched += run is None

    for gone in (known[id] for id in known.keys() - current.keys()):
        with db.write(actor.workspace_id) as session:
            # Older than the window, it was not revoked; we only stopped looking.
            if gone.rated_at > since and (run := session.get(Run, gone.run_id or "")):
                messages.rate(session, actor, run, None)
                report.revoked += 1
            session.execute(
                sa.delete(DifyRating).filter_by(
                    connection_id=connection.id, message_id=gone.message_id
                )
            )


def _run_of(
    session: Session,
    actor: Actor,
    connection: DifyConnection,
    item: Feedback,
    message: Message | None,
    user: str | None,
) -> Run | None:
    if message:
        with suppress(WasErased):
            return messages.take_in(
                session, actor, message, connection.domain, user, item.from_end_user_id
            )
        return None
    if run := messages.run_with_message(session, actor, item.message_id):
        return run
    rater = end_user(item.from_end_user_id)
    if run := joining.last_gateway_run(session, actor, rater, item.created_at):
        names = Address(None, item.conversation_id, end_user(user), message_id=item.message_id)
        return record.complete_names(session, actor, run, names)
    # A WebApp's messages are hidden from the API. With one turn before the rating, that is no loss.
    before = [
        run
        for run in messages.unjoined_runs(session, actor, item.conversation_id)
        if run.created_at <= item.created_at
    ]
    if len(before) != 1:
        return None
    before[0].message_id = item.message_id
    return before[0]
