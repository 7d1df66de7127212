"""Imports the answers that a Dify app's team wrote, as examples."""

import json
from io import BytesIO

from app.adapters.dify import DifyClient, DifyError
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import DifyConnection
from app.features.transfer import importing
from app.features.transfer.report import ImportReport
from app.kit.database.engine import Database
from app.kit.errors import Unavailable
from app.kit.text import fold
from app.search.writer import IndexWriter


def take_in(
    db: Database,
    writer: IndexWriter,
    actor: Actor,
    connection: DifyConnection,
    only_for: str | None,
) -> ImportReport:
    try:
        with DifyClient(connection.base_url, connection.api_key) as dify:
            oldest_first = list(dify.annotations())[::-1]
    except DifyError as error:
        raise Unavailable(str(error), "Nothing was imported.") from None
    # Of two answers to one question, the newer stands.
    latest = {fold(item.question or ""): item for item in oldest_first}
    shared = {"kind": "example", "domain": connection.domain, "only_for": only_for}
    lines = "\n".join(json.dumps(item.model_dump() | shared) for item in latest.values())
    report = ImportReport()
    for ids in (
        importing.import_file(db, actor, BytesIO(lines.encode()), "utf-8", report) if lines else ()
    ):
        writer.wait_for(actor.workspace_id, ids)
    return report
