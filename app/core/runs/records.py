"""Finds a run's record by its id, or by another name that a gateway run has."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.runs.models import Run, RunAlias
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.text import digest


def run_of(session: Session, workspace_id: int, app: str, run_id: str) -> Run:
    """The run, which is added if it is new. The workspace's lock must be held."""
    if (run := session.get(Run, (workspace_id, run_id))) is None:
        run = Run(
            workspace_id=workspace_id,
            run_id=run_id,
            app=app,
            verdicts={},
            outcome="unknown",
            applied={},
        )
        session.add(run)
    return run


def resolve(session: Session, workspace_id: int, id: str) -> str:
    alias = session.get(RunAlias, (workspace_id, id))
    return alias.run_id if alias else id


def add_alias(db: Database, session: Session, workspace_id: int, alias: str, run_id: str) -> None:
    """Some servers reuse their completions' ids, so the latest run takes the name."""
    values = {"run_id": run_id, "created_at": now()}
    row = db.insert(RunAlias).values(workspace_id=workspace_id, alias=alias, **values)
    session.execute(
        row.on_conflict_do_update(index_elements=["workspace_id", "alias"], set_=values)
    )


def note_names(session: Session, run: Run, **names: str | None) -> None:
    """Keep Dify's names for a gateway run's conversation and user, so that erasure finds the run."""
    for kind, name in names.items():
        if name and run.by_gateway:
            alias = f"{digest(kind, name)} {run.run_id}"
            session.merge(RunAlias(workspace_id=run.workspace_id, alias=alias, run_id=run.run_id))


def joined_under(session: Session, workspace_id: int, kind: str, name: str | None) -> set[str]:
    ours = sa.select(RunAlias.run_id).filter_by(workspace_id=workspace_id)
    return set(session.scalars(ours.where(RunAlias.alias.startswith(digest(kind, name)))))
