"""Back-fills from a Dify app's past conversations."""

from typing import Annotated

import typer
from tqdm import tqdm

from app.adapters.dify import DifyClient, DifyError
from app.core.workspaces import keys
from app.entry.commands.options import Workspace
from app.entry.dify import backfill as past
from app.entry.dify import connections
from app.entry.wiring.runtime import open_database
from app.kit.errors import NotFound, Unavailable
from app.kit.settings import Settings

Users = Annotated[
    list[str] | None, typer.Option("--user", help="A Dify user who never rated. Repeatable.")
]


def backfill(workspace: Workspace = keys.DEFAULT_WORKSPACE, users: Users = None) -> None:
    """Learn from the past conversations of the connected Dify apps. Safe to repeat."""
    with open_database(Settings()) as db:
        actor = keys.operator_in(db, workspace)
        apps = [c for c in connections.of_workspace(db, actor.workspace_id) if not c.dataset_id]
        if not apps:
            raise NotFound(
                "No Dify app is connected to this workspace.",
                "Connect one: POST /dify/connections.",
            )
        for connection in apps:
            try:
                with DifyClient(connection.base_url, connection.api_key) as dify:
                    found = tqdm(
                        past.conversations(dify, users or []),
                        desc=connection.name,
                        unit=" conversations",
                    )
                    runs = [
                        run
                        for id, user in found
                        for run in past.take_in(db, connection, dify, id, user)
                    ]
            except DifyError as error:
                raise Unavailable(
                    str(error), "What was read is kept; run the command again."
                ) from None
            disliked = sum(run.disliked for run in runs)
            print(
                f"{connection.name}: {len(runs)} messages, {disliked} disliked. The service reflects on those worth it."
            )
