"""Imports past conversations. They are redacted and searchable at once, and are no traffic."""

from collections import defaultdict
from collections.abc import ItemsView, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import IO

from pydantic import Field, ValidationError

from app.core.knowledge.schemas import Domain
from app.core.record import addresses, past
from app.core.record.models import IMPORTED
from app.core.record.past import PastConversation, PastTurn
from app.core.record.tombstones import WasErased
from app.core.traces.trace import Step, Trace, in_turns
from app.core.workspaces.actor import Actor
from app.features.learning.past import PastLearning
from app.features.record import rows
from app.features.record.rows import Piece, Sorter
from app.features.transfer.report import FileReport, described
from app.kit.database.engine import Database
from app.kit.errors import Conflict, Invalid, Problem
from app.kit.inputs import Input, Name, invalid
from app.kit.messages import say
from app.kit.priority import yielding
from app.kit.tabular import Row, Table
from app.kit.text import digest, shorten

# On SQLite, a retrieval's log waits while a batch is stored.
BATCH_SIZE = 20
MAX_MESSAGES = 5000
MAX_MESSAGE_CHARS = 100_000


class ImportOptions(Input):
    app: Name | None = Field(
        None, description="Its key's name. Without one, what they teach is for all apps."
    )
    domain: Domain | None = None
    trusted: bool = Field(
        False, description="Only staff used that app, so their corrections go live."
    )
    encoding: str = "utf-8-sig"


class ConversationReport(FileReport):
    """`imported` and `duplicates` count conversations, and `failed` counts rows."""

    turns: int = Field(0, description="Those that were new.")
    learning: PastLearning | None = Field(
        None, description="What learning from all imports would cost."
    )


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
    as_app = replace(actor, name=options.app or IMPORTED, trusted=options.trusted)
    table = Table(stream, rows.COLUMNS, rows.HEADERS[0], options.encoding, rows.HEADERS[1:])
    with closing(Sorter()) as sorter:
        _sort(table, sorter, report)
        report.ignored_columns, report.ignored_sheets = (
            sorted(table.ignored_columns),
            table.ignored_sheets,
        )
        found = _conversations(sorter, options, report)
        while batch := list(yielding(islice(found, BATCH_SIZE))):
            with db.write(actor.workspace_id) as session:
                for line, conversation in batch:
                    try:
                        turns = past.add(session, as_app, conversation)
                    except WasErased:
                        report.note(line, "duplicate", say("It was erased, and stays so."))
                        continue
                    except past.IsTraffic:
                        turns = 0
                    report.imported, report.turns = (
                        report.imported + bool(turns),
                        report.turns + turns,
                    )
                    if not turns:
                        report.note(
                            line, "duplicate", say("The store has this conversation already.")
                        )
            yield len(batch)
    report.rows.sort(key=lambda note: note.line)


def _sort(table: Table, sorter: Sorter, report: ConversationReport) -> None:
    above = ""
    for row in yielding(table):
        name = str(row.values.get("conversation_id") or "").strip()
        if is_message := rows.is_message(row.values):
            # In a sheet, only a conversation's first row may name it.
            name = above = name or above
        try:
            about, steps = _read(row, name, is_message)
        except (ValidationError, Problem) as error:
            problem = error if isinstance(error, Problem) else invalid(error.errors())
            report.note(row.line, "failed", described(problem))
            if name:
                sorter.add(name, Piece(row.line, None, None, [], error=True))
            continue
        if not name:
            # Two people may have had just the same conversation.
            same = digest(
                [(x.role, x.text.split()) for x in Trace(steps).redacted().steps],
                about.user,
                about.time,
            )
            name = f"{same}-{sorter.count(same)}"
        sorter.add(name, Piece(row.line, about.user, about.time, steps))


def _read(row: Row, name: str, is_message: bool) -> tuple[rows.About, list[Step]]:
    if row.error:
        raise Invalid(row.error, "")
    if is_message and not name:
        raise Invalid(
            "With one message to a row, each needs its conversation.",
            "Add that column.",
            field="conversation_id",
        )
    return rows.read(row.values)


def _conversations(
    sorter: Sorter, options: ImportOptions, report: ConversationReport
) -> Iterator[tuple[int, PastConversation]]:
    for name, user, pieces in _apart(sorter, report):
        turns = _turns(pieces)
        if cause := _fault_of(pieces, turns):
            for piece in (x for x in pieces if not x.error):
                report.note(piece.line, "failed", cause)
            continue
        if any(len(step.text) > MAX_MESSAGE_CHARS for piece in pieces for step in piece.steps):
            report.warn(pieces[0].line, say("A message of over 100,000 characters was shortened."))
        yield (
            pieces[0].line,
            PastConversation(name, addresses.end_user(user), options.domain, turns),
        )


def _apart(
    sorter: Sorter, report: ConversationReport
) -> Iterator[tuple[str, str | None, list[Piece]]]:
    for name, pieces in sorter.conversations():
        for number, (user, theirs) in enumerate(_by_user(_in_order(pieces))):
            if number:
                cause = say("Its conversation began with another user, so it is kept apart.")
                report.warn(theirs[0].line, cause)
            yield name, user, theirs


def _by_user(pieces: Sequence[Piece]) -> ItemsView[str | None, list[Piece]]:
    """Two users' conversations may have one id. On the agent's own rows, the column may name the agent."""
    askers = [x.user if any(step.role == "user" for step in x.steps) else None for x in pieces]
    user, theirs = next(filter(None, askers), None), defaultdict(list)
    for piece, asker in zip(pieces, askers, strict=True):
        user = piece.user if piece.user in theirs and piece.user else asker or user
        theirs[user].append(piece)
    return theirs.items()


def _fault_of(pieces: Sequence[Piece], turns: Sequence[PastTurn]) -> str | None:
    if bad := next((piece for piece in pieces if piece.error), None):
        return say("Its conversation was left out, since row {line} can't be read.", line=bad.line)
    if not turns:
        return say("No message in it is the user's.")
    if sum(len(turn.steps) for turn in turns) > MAX_MESSAGES:
        return say("Its conversation has over {count} messages.", count=MAX_MESSAGES)
    return None


def _in_order(pieces: list[Piece]) -> list[Piece]:
    """By time, if each row has one. Rows of the same time keep their order, in a file that runs backwards too."""
    times = [piece.at for piece in pieces if piece.at]
    if len(times) < len(pieces):
        return pieces
    listed = pieces[::-1] if times[0] > times[-1] else pieces
    return sorted(listed, key=lambda piece: piece.at or times[0])


def _without_known_history(said: Sequence[Step], steps: Sequence[Step]) -> Sequence[Step]:
    """A row may repeat the conversation so far, as a model's input does."""
    turns = in_turns(steps)
    answers = {step.text for step in said if step.role == "assistant"}
    known = [at for at, turn in enumerate(turns[:-1]) if turn[-1].text in answers]
    return [step for turn in turns[known[-1] + 1 :] for step in turn] if known else steps


def _turns(pieces: Sequence[Piece]) -> list[PastTurn]:
    said: list[Step] = []
    # For each step: its row's time, and the system prompt that stood then.
    about: list[tuple[datetime | None, list[Step]]] = []
    prompt: list[Step] = []
    for piece in pieces:
        prompt = [step for step in piece.steps if step.role == "system"] or prompt
        steps = _without_known_history(said, [x for x in piece.steps if x.role != "system"])
        said += [replace(step, number=number) for number, step in enumerate(steps, len(said))]
        about += [(piece.at, prompt)] * len(steps)
    whole = Trace([*said, *{step for _, steps in about for step in steps}]).redacted()
    turns = in_turns([_within_limit(step) for step in whole.steps[: len(said)]])
    if len(turns) > 1 and turns[0][0].role != "user":
        # The agent's greeting goes with the first question.
        turns[:2] = [turns[0] + turns[1]]
    return [
        PastTurn(
            turn,
            Trace(about[turn[-1].number][1]).redacted(whole.user_ids).steps,
            about[turn[0].number][0],
        )
        for turn in turns
        if any(step.role == "user" for step in turn)
    ]


def _within_limit(step: Step) -> Step:
    return replace(step, text=shorten(step.text, MAX_MESSAGE_CHARS))
