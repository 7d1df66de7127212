"""The Dify apps and knowledge bases that an admin has named."""

from collections.abc import Sequence

import httpx2
import sqlalchemy as sa

from app.adapters.dify import DifyClient, DifyError
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import DifyConnection
from app.entry.dify.schemas import ConnectionCreate
from app.kit.database.engine import Database
from app.kit.errors import Forbidden, NotFound
from app.kit.messages import say
from app.kit.settings import Settings


def of_workspace(db: Database, workspace_id: int) -> Sequence[DifyConnection]:
    with db.read() as session:
        return session.scalars(
            sa.select(DifyConnection)
            .filter_by(workspace_id=workspace_id)
            .order_by(DifyConnection.id)
        ).all()


def get(db: Database, actor: Actor, id: str) -> DifyConnection:
    for connection in of_workspace(db, actor.workspace_id):
        if connection.id == id:
            return connection
    raise NotFound(
        "There is no such connection.", "List them with GET /dify/connections.", field="id"
    )


def require_allowed(settings: Settings, actor: Actor, base_url: str) -> None:
    url, allowed = httpx2.URL(base_url), [host.lower() for host in settings.dify_hosts]
    is_listed = {url.host, url.netloc.decode()} & set(allowed)
    if allowed and not (is_listed or actor.is_operator):
        hosts = say("Use one of {hosts}.", hosts=", ".join(allowed))
        raise Forbidden("The operator has not allowed this host.", hosts, field="base_url")


def save(
    db: Database, settings: Settings, actor: Actor, request: ConnectionCreate
) -> DifyConnection:
    """Add a connection, or update the one with the same key and dataset."""
    require_allowed(settings, actor, request.base_url)
    with db.write(actor.workspace_id) as session:
        same = {
            "workspace_id": actor.workspace_id,
            "api_key": request.api_key,
            "dataset_id": request.dataset_id,
        }
        connection = session.scalar(sa.select(DifyConnection).filter_by(**same)) or DifyConnection(
            **same
        )
        connection.name, connection.base_url, connection.domain = (
            request.name,
            request.base_url,
            request.domain,
        )
        session.add(connection)
        return connection


def remove(db: Database, actor: Actor, id: str) -> None:
    connection = get(db, actor, id)
    with db.write(actor.workspace_id) as session:
        session.execute(sa.delete(DifyConnection).filter_by(id=connection.id))


def trouble_with(connection: DifyConnection | ConnectionCreate) -> str | None:
    try:
        with DifyClient(connection.base_url, connection.api_key, seconds=8) as dify:
            if connection.dataset_id:
                dify.passages(connection.dataset_id, "test")
            else:
                next(dify.feedbacks(), None)
    except DifyError as error:
        return str(error)
    return None
