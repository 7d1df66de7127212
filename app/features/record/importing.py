"""Imports past conversations. They are redacted and searchable at once, and are no traffic."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import IO

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.record import past
from app.core.record.models import IMPORTED, Import
from app.core.record.past import PastConversation
from app.core.record.tombstones import WasErased
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import App
from app.features.record.imports import (
    ConversationReport,
    ImportOptions,
    LogPreview,
    ShownConversation,
    ShownMessage,
)
from app.features.record.logs import Found, Log
from app.features.transfer.report import PREVIEWED
from app.kit.clock import new_id
from app.kit.database.engine import Database
from app.kit.errors import Conflict, Invalid
from app.kit.messages import say, sentences
from app.kit.priority import yielding
from app.kit.text import fold, shorten

# On SQLite, a retrieval's log waits while a batch is stored.
BATCH_SIZE = 20
SHOWN_MESSAGES, SHOWN_CHARS = 8, 400


def import_file(
    db: Database,
    actor: Actor,
    stream: IO[bytes],
    options: ImportOptions,
    report: ConversationReport,
) -> Iterator[int]:
    """Fills the report, and yields the size of each batch once it is stored."""
    if actor.rules.keep_text != "all":
        raise Conflict(
            "This workspace keeps no text of ordinary conversations.",
            "Set `keep_text` to `all` first.",
        )
    if options.trusted and not options.app:
        raise Invalid("What staff say is served only to their own app.", "Name it.", field="app")
    report.app, report.is_new_app = _app_meant(db, actor, options.app)
    log = Log(stream, options, report)
    if options.dry_run:
        report.preview = _preview(log)
        return
    if problem := log.survey():
        raise problem
    as_app = replace(actor, name=report.app or IMPORTED, trusted=options.trusted)
    found, id = ((x.line, x.redacted(options.domain)) for x in log.conversations()), new_id()
    about = Import(id=id, workspace_id=actor.workspace_id, app=report.app, format=log.table.format)
    while batch := list(yielding(islice(found, BATCH_SIZE))):
        with db.write(actor.workspace_id) as session:
            for line, conversation in batch:
                _store(session, as_app, conversation, line, id, report)
            if report.imported:
                report.import_id = id
                about.conversations = report.imported
                session.merge(about)
        yield len(batch)
    report.rows.sort(key=lambda note: note.line)


def _app_meant(db: Database, actor: Actor, typed: str | None) -> tuple[str | None, bool]:
    """The name as its key spells it, or else an earlier import. And whether no key has it."""
    if not typed:
        return None, False
    ours = {"workspace_id": actor.workspace_id}
    with db.read() as session:
        keys = session.scalars(sa.select(App.name).filter_by(revoked_at=None, **ours)).all()
        earlier = session.scalars(sa.select(Import.app).filter_by(**ours).distinct()).all()
    alike = (name for name in (*keys, *earlier) if name and fold(name) == fold(typed))
    name = typed if typed in keys else next(alike, typed)
    return name, name not in keys


def _store(
    session: Session,
    actor: Actor,
    conversation: PastConversation,
    line: int,
    id: str,
    report: ConversationReport,
) -> None:
    try:
        added = past.add(session, actor, conversation, id)
    except WasErased:
        report.note(line, "duplicate", say("It was erased, and stays so."))
        return
    except past.IsTraffic:
        added = past.Added()
    report.imported += bool(added.turns)
    report.turns += added.turns
    report.ratings += added.ratings
    report.moved += added.moved
    if not added.turns:
        report.note(line, "duplicate", say("The store has this conversation already."))


def _preview(log: Log) -> LogPreview:
    shown = LogPreview.of(log.table)
    shown.timezone = log.timezone
    if shown.problem:
        return shown
    problem, times = log.survey(), log.reader.times
    shown.roles, shown.date_order = log.reader.speakers.found, times.order
    shown.has_year_last = bool(times.seen)
    if problem:
        shown.problem = sentences(problem.cause, problem.remedy)
        return shown
    for found in log.conversations():
        shown.count += 1
        shown.ratings += sum(piece.rating != "unknown" for piece in found.pieces)
        if shown.count <= PREVIEWED:
            shown.conversations.append(_shown(found))
    return shown


def _shown(found: Found) -> ShownConversation:
    turns = found.redacted(None).turns
    messages = [
        ShownMessage(
            role="human_agent" if step.role == past.HUMAN_AGENT else step.role,
            content=shorten(step.tool or step.text, SHOWN_CHARS),
            rating=turn.rating.outcome if turn.rating and step is turn.steps[-1] else None,
        )
        for turn in turns
        for step in turn.steps
    ]
    return ShownConversation(
        line=found.line,
        user=found.user,
        time=next((turn.at for turn in turns if turn.at), None),
        messages=messages[:SHOWN_MESSAGES],
        message_count=len(messages),
    )
