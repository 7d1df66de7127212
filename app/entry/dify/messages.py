"""Joins a Dify message to the run that we know, or makes a run of it."""

from datetime import timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.adapters.dify import Message
from app.core.knowledge.triggers import as_trigger
from app.core.record import record, tombstones
from app.core.record.addresses import Address, end_user
from app.core.record.models import Conversation, Run
from app.core.record.verdicts import Verdict
from app.core.traces import formats
from app.core.workspaces.actor import Actor
from app.features.feedback import joining
from app.features.feedback import service as feedback
from app.features.learning import intake
from app.kit.redaction import redact

SAME_TURN = timedelta(minutes=15)


def run_with_message(session: Session, actor: Actor, message_id: str) -> Run | None:
    return session.scalar(
        sa.select(Run).filter_by(workspace_id=actor.workspace_id, message_id=message_id)
    )


def unjoined_runs(session: Session, actor: Actor, conversation_id: str) -> list[Run]:
    """The conversation's runs that have no message id, which a workflow can't know."""
    named = sa.select(Conversation.id).filter_by(
        workspace_id=actor.workspace_id, name=conversation_id
    )
    query = sa.select(Run).filter_by(message_id=None).where(Run.conversation_id.in_(named))
    return list(session.scalars(query))


def take_in(
    session: Session,
    actor: Actor,
    message: Message,
    domain: str | None,
    user: str | None,
    end_user_id: str | None = None,
) -> Run:
    """`user` is the app's name for the end user, and `end_user_id` is Dify's own. Raises `WasErased`."""
    address = Address(
        message.id,
        message.conversation_id,
        end_user(user),
        domain,
        message.id,
        message.created_at,
        may_refuse=False,
    )
    tombstones.refuse_if_erased(session, actor.workspace_id, address)
    question = as_trigger(redact(message.query))

    def distance(run: Run) -> timedelta:
        return abs(run.created_at - message.created_at)

    alike = [
        r
        for r in unjoined_runs(session, actor, message.conversation_id)
        if r.question == question and distance(r) < SAME_TURN
    ]
    run = run_with_message(session, actor, message.id) or min(alike, key=distance, default=None)
    names = list(map(end_user, (user, end_user_id)))
    run = run or joining.gateway_run(
        session, actor, message.query, message.answer or "", message.created_at, names
    )
    if run := run or joining.unplaced_run(session, actor, message.query, message.created_at):
        record.complete_names(session, actor, run, address)
    else:
        run = record.open_run(session, actor, address)
    if not run.has_trace:
        trace = formats.read_run(
            input=message.query,
            steps=message.agent_thoughts,
            output=message.answer,
            evaluation=message.error,
        )
        submission = intake.Submission(
            intake.redacted_and_fitted(actor, trace),
            "dify",
            outcome="failure" if message.status == "error" else "unknown",
            domain=domain,
            asked_at=message.created_at,
        )
        intake.submit(session, actor, run, submission)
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
