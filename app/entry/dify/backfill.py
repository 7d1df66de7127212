"""Learns from what a Dify app had before it was connected: its conversations, and its team's answers."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import BytesIO

from app.adapters.dify import DifyClient, DifyError
from app.core.record import verdicts
from app.core.record.models import Run
from app.core.record.tombstones import WasErased
from app.core.workspaces.actor import Actor, background_actor
from app.core.workspaces.models import DifyConnection
from app.entry.dify import messages
from app.features.transfer import importing
from app.features.transfer.reading import ItemOptions
from app.features.transfer.report import ImportReport
from app.kit.database.engine import Database
from app.kit.errors import Unavailable
from app.kit.text import fold
from app.search.writer import IndexWriter


def import_annotations(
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
        importing.import_file(db, actor, BytesIO(lines.encode()), ItemOptions(), report)
        if lines
        else ()
    ):
        writer.wait_for(actor.workspace_id, ids)
    return report


def conversations(dify: DifyClient, users: Iterable[str]) -> list[tuple[str, str]]:
    """The conversations of the named users and of all who ever rated: Dify can't list its users."""
    raters = {
        dify.user_of(item.from_end_user_id) for item in dify.feedbacks() if item.from_end_user_id
    }
    return [
        (id, user)
        for user in sorted(filter(None, {*users, *raters}))
        for id in dify.conversations(user)
    ]


def take_in(
    db: Database, connection: DifyConnection, dify: DifyClient, conversation_id: str, user: str
) -> Iterator[Run]:
    for message in dify.messages(conversation_id, user):
        taken = None
        with suppress(WasErased), db.write(connection.workspace_id) as session:
            actor = background_actor(session, connection.workspace_id, connection.name)
            run = messages.take_in(session, actor, message, connection.domain, user)
            if message.feedback and "rating" not in verdicts.standing_on(session, run):
                messages.rate(session, actor, run, message.feedback.get("rating"))
            taken = run
        if taken:
            yield taken
