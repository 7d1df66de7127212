"""Passages from the workspace's Dify knowledge bases, on which a revision may rely."""

import time
from collections.abc import Iterator

import sqlalchemy as sa

from app.adapters.dify import DifyClient
from app.core.workspaces.models import DifyConnection
from app.kit.database.engine import Database

KNOWLEDGE_SECONDS = 10


def passages(
    db: Database, workspace_id: int, query: str, domain: str | None, deadline: float
) -> Iterator[str]:
    ours = sa.select(DifyConnection).filter_by(workspace_id=workspace_id)
    with db.read() as session:
        connections = session.scalars(ours.order_by(DifyConnection.id)).all()
    for connection in connections:
        if connection.dataset_id and connection.domain in (None, domain):
            seconds = min(KNOWLEDGE_SECONDS, max(deadline - time.monotonic(), 0.01))
            with DifyClient(connection.base_url, connection.api_key, seconds) as dify:
                yield from dify.passages(connection.dataset_id, query)
