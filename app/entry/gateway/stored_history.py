"""Rebuilds from the record the history that a provider keeps, and that a request only refers to."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.runs import addresses, record, transcripts
from app.core.runs.addresses import Address
from app.core.runs.models import Conversation, Run, RunAlias
from app.core.traces.trace import Step, Trace
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import Workspace
from app.entry.gateway.origin import Origin
from app.entry.gateway.protocols.base import Asked

# Of the turns before the last, so many steps are read.
CONTEXT_STEPS = 30
NOT_KEPT = "[not kept]"


def _run_named(session: Session, actor: Actor, name: str) -> Run | None:
    run = addresses.find_run(session, actor, Address(name, may_refuse=False))
    return run if run and run.by_gateway and run.app == actor.name else None


def run_before(session: Session, origin: Origin, asked: Asked) -> Run | None:
    if asked.earlier_reply:
        return _run_named(session, origin.actor, asked.earlier_reply)
    if conversation := addresses.find_conversation(session, origin.actor, origin.new_address()):
        runs = sa.select(Run).filter_by(conversation_id=conversation.id)
        return session.scalar(runs.order_by(Run.created_at.desc()).limit(1))
    return None


def trace_of(session: Session, run: Run) -> Trace:
    """What its last call said and got. The steps are redacted."""
    calls = record.calls_of(session, run)
    trace = transcripts.trace_of(session, calls[-1], CONTEXT_STEPS) if calls else None
    return trace or Trace([Step("user", NOT_KEPT)])


def is_anothers(session: Session, actor: Actor, id: str) -> bool:
    """Whether only other workspaces know a reply or a conversation by this id of the provider's."""
    everywhere = sa.select(Workspace.id)
    knowing = (
        sa.select(x.workspace_id).where(x.workspace_id.in_(everywhere), x.name == id)
        for x in (RunAlias, Conversation)
    )
    found = set(session.scalars(sa.union(*knowing)))
    return bool(found) and actor.workspace_id not in found


def model_of(session: Session, actor: Actor, reply_id: str) -> str | None:
    """The model that wrote this reply, which says whose provider keeps it."""
    run = _run_named(session, actor, reply_id)
    return next((call.model for call in record.calls_of(session, run)), None) if run else None
