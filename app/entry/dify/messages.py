"""Joins a Dify message to the run that we know, or makes a run of it."""

from datetime import timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.adapters.dify import Message
from app.core.lessons.triggers import as_trigger
from app.core.runs import records
from app.core.runs.models import Run
from app.core.runs.verdicts import Verdict
from app.core.traces import formats
from app.core.workspaces.actor import Actor
from app.features.feedback import joining, turns
from app.features.feedback import service as feedback
from app.features.reflection import intake
from app.kit.redaction import redact
from app.kit.text import digest

SAME_TURN = timedelta(minutes=15)


def run_with_message(session: Session, actor: Actor, message_id: str) -> Run | None:
    return session.scalar(
        sa.select(Run).filter_by(workspace_id=actor.workspace_id, message_id=message_id)
    )


def unjoined_runs(session: Session, actor: Actor, conversation_id: str) -> list[Run]:
    """The conversation's runs that have no message id, which a workflow can't know."""
    query = sa.select(Run).filter_by(
        workspace_id=actor.workspace_id, conversation_id=conversation_id, message_id=None
    )
    return list(session.scalars(query))


def take_in(
    session: Session,
    actor: Actor,
    message: Message,
    domain: str | None,
    user: str | None,
    end_user_id: str | None = None,
) -> Run:
    """`user` is the app's name for the end user, and `end_user_id` is Dify's own."""
    question = as_trigger(redact(message.query))

    def distance(run: Run) -> timedelta:
        return abs(run.created_at - message.created_at)

    alike = [
        r
        for r in unjoined_runs(session, actor, message.conversation_id)
        if r.question == question and distance(r) < SAME_TURN
    ]
    run = run_with_message(session, actor, message.id) or min(alike, key=distance, default=None)
    names = list(map(turns.end_user, (user, end_user_id)))
    run = run or joining.gateway_run(
        session, actor, message.query, message.answer or "", message.created_at, names
    )
    if run is None:
        run_id = joining.unplaced_run(session, actor, message.query, message.created_at)
        run = feedback.run_of(session, actor, run_id or message.id)
    run.message_id = message.id
    run.conversation_id = run.conversation_id or message.conversation_id
    records.note_names(
        session, run, conversation=message.conversation_id, user=turns.end_user(user)
    )
    if not run.has_trace:
        trace = formats.read_run(
            input=message.query,
            steps=message.agent_thoughts,
            output=message.answer,
            evaluation=message.error,
        )
        turn = turns.Turn(
            run.run_id,
            message.query,
            message.created_at,
            message.conversation_id,
            message.id,
            trace.answer,
            turns.end_user(user),
        )
        outcome = "failure" if message.status == "error" else "unknown"
        submission = intake.Submission(
            intake.redacted_and_fitted(actor, trace),
            digest("dify", message.id),
            outcome,
            turn,
            domain,
        )
        intake.submit(session, actor, submission)
    return run


def rate(
    session: Session, actor: Actor, run: Run, rating: str | None, comment: str | None = None
) -> None:
    verdict = None
    if rating in ("like", "dislike"):
        outcome = "success" if rating == "like" else "failure"
        verdict = Verdict.model_validate(
            {"outcome": outcome, "comment": comment and as_trigger(redact(comment))}
        )
    feedback.judge(session, actor, run, "rating", verdict)
