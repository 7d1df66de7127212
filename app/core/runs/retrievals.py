"""Reads the retrieval log: what a run was served."""

from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.runs.models import Assignment, Retrieval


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


def assignments_in(retrievals: Sequence[Retrieval]) -> dict[str, Assignment]:
    """Each lesson that was being measured, with the side that the run was on."""
    return {
        item["id"]: item["trial"]
        for retrieval in reversed(retrievals)
        for item in retrieval.chosen
        if item["trial"]
    }
