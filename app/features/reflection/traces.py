"""What a reflection reads: its call, between the turns before it and the user's reaction."""

from collections.abc import Collection

from sqlalchemy.orm import Session

from app.core.runs import record, transcripts
from app.core.runs.models import Call, Run
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor
from app.features.reflection.models import Reflection


def trace_of(session: Session, reflection: Reflection) -> Trace | None:
    """None once the text has expired."""
    if (trace := transcripts.trace_of(session, reflection.call)) is None:
        return None
    if reflection.context:
        earlier = transcripts.steps_at(session, reflection.run.conversation_id, reflection.context)
        trace = trace.after(earlier)
    if not reflection.feedback:
        return trace
    # Another call may have reworded the answer before the user saw it.
    is_gateways = reflection.call.way_in == "gateway"
    if is_gateways and (shown := transcripts.answer_of(session, reflection.run)) not in (
        "",
        trace.answer,
    ):
        trace = trace.followed_by("assistant", shown)
    return trace.followed_by("feedback", reflection.feedback)


def _trace_known_as(session: Session, workspace_id: int, id: str) -> Trace | None:
    if (reflection := session.get(Reflection, id)) and reflection.workspace_id == workspace_id:
        return trace_of(session, reflection)
    if (call := session.get(Call, id)) and call.workspace_id == workspace_id:
        return transcripts.trace_of(session, call)
    run = session.get(Run, id)
    calls = record.calls_of(session, run) if run and run.workspace_id == workspace_id else ()
    return transcripts.trace_of(session, calls[-1]) if calls else None


def traces_of(session: Session, actor: Actor, ids: Collection[str | None]) -> dict[str, Trace]:
    """The traces that have not expired, by the id of a reflection or of a run."""
    found = {id: _trace_known_as(session, actor.workspace_id, id) for id in ids if id}
    return {id: trace for id, trace in found.items() if trace}
