"""Reads the retrieval log: what a run was served."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.runs.models import Retrieval

MAX_A_CONVERSATION = 200


def of_run(session: Session, workspace_id: int, run_id: str) -> Sequence[Retrieval]:
    query = sa.select(Retrieval).filter_by(workspace_id=workspace_id, run_id=run_id)
    return session.scalars(query.order_by(Retrieval.created_at)).all()


def served_in(retrievals: Sequence[Retrieval]) -> dict[str, str]:
    """Each lesson that was served, with the query that brought it."""
    return {
        item["id"]: retrieval.query
        for retrieval in retrievals
        for item in retrieval.chosen
        if item["decision"] == "served"
    }


def of_conversation(
    session: Session, workspace_id: int, app: str, conversation_id: str | None, run_id: str
) -> Sequence[Retrieval]:
    """The run's own, and those of its conversation that chose a lesson. Oldest first."""
    ours = sa.select(Retrieval).filter_by(workspace_id=workspace_id)
    chose = ours.filter_by(app=app, conversation_id=conversation_id).where(Retrieval.relevant > 0)
    first = chose.order_by(Retrieval.created_at).limit(MAX_A_CONVERSATION)
    found = {
        *of_run(session, workspace_id, run_id),
        *(session.scalars(first) if conversation_id else ()),
    }
    return sorted(found, key=lambda retrieval: retrieval.created_at)
