"""Finds and makes workspaces."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.workspaces.models import Workspace

_NAMED = sa.select(Workspace).where(Workspace.name == sa.bindparam("name"))


def named(session: Session, name: str) -> Workspace | None:
    return session.scalar(_NAMED, {"name": name})


def ensure_workspace(session: Session, name: str) -> Workspace:
    if (workspace := named(session, name)) is None:
        session.add(workspace := Workspace(name=name))
        session.flush()
    return workspace
