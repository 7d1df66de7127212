"""Reads a log as conversations, in any order of rows. Nothing is stored here."""

from collections import defaultdict
from collections.abc import ItemsView, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, tzinfo
from itertools import groupby
from typing import IO

from babel.dates import get_timezone
from pydantic import ValidationError

from app.core.knowledge.triggers import as_trigger
from app.core.record import addresses
from app.core.record.past import HUMAN_AGENT, PastConversation
from app.core.record.past_turns import PastTurn
from app.core.record.verdicts import Verdict
from app.core.traces.trace import Step, Trace, hidden, in_turns
from app.features.record import exports, rows
from app.features.record.cells import Ratings, Speakers, Times
from app.features.record.imports import ConversationReport, ImportOptions
from app.features.record.rows import NoQuestion, Piece, RowReader
from app.features.record.sorter import Sorter
from app.features.transfer.report import described, names_in
from app.kit.errors import Invalid, Problem
from app.kit.inputs import is_blank
from app.kit.messages import say
from app.kit.priority import yielding
from app.kit.sheets import Row
from app.kit.tabular import Table
from app.kit.text import digest, shorten

MAX_MESSAGES = 5000
MAX_MESSAGE_CHARS = 100_000
TOO_LONG = say("Its conversation has over {count} messages.", count=MAX_MESSAGES)


def _zone(name: str) -> tzinfo:
    try:
        return get_timezone(name)
    except (LookupError, ValueError, OSError):
        raise Invalid(
            "There is no such time zone.", "Name one such as Asia/Shanghai.", field="timezone"
        ) from None


@dataclass(frozen=True)
class Found:
    """A conversation that can be imported, as the file has it."""

    name: str
    user: str | None
    pieces: list[Piece]
    # Each step with its row, and the system prompt that stood then.
    said: list[tuple[Step, Piece, list[Step]]]

    @property
    def line(self) -> int:
        return self.pieces[0].line

    def redacted(self, domain: str | None) -> PastConversation:
        prompts = {step for _, _, prompt in self.said for step in prompt}
        whole = Trace([*(step for step, *_ in self.said), *prompts]).redacted()
        steps = whole.steps[: len(self.said)]
        turns = in_turns([replace(x, text=shorten(x.text, MAX_MESSAGE_CHARS)) for x in steps])
        if len(turns) > 1 and turns[0][0].role != "user":
            # The agent's greeting goes with the first question.
            turns[:2] = [turns[0] + turns[1]]
        past = [self._turn(turn, whole.user_ids) for turn in turns]
        return PastConversation(self.name, addresses.end_user(self.user), domain, past)

    def _turn(self, steps: list[Step], user_ids: frozenset[str]) -> PastTurn:
        about = [self.said[step.number] for step in steps]
        prompt = Trace(about[-1][2]).redacted(user_ids).steps
        rating = None
        for step, piece, _ in about:
            # A row may hold several turns, and its id and rating are the last one's.
            is_for_staff = all(x.role == HUMAN_AGENT for x in piece.steps)
            if piece.rating != "unknown" and self._ends_row(step) and not is_for_staff:
                comment = as_trigger(hidden(piece.comment, user_ids)) if piece.comment else None
                rating = Verdict(outcome=piece.rating, comment=comment)
        id = about[-1][1].turn_id if self._ends_row(steps[-1]) else None
        return PastTurn(steps, prompt, about[0][1].at, id, rating)

    def _ends_row(self, step: Step) -> bool:
        after = step.number + 1
        return after == len(self.said) or self.said[after][1] is not self.said[step.number][1]


class Log:
    def __init__(
        self, stream: IO[bytes], options: ImportOptions, report: ConversationReport
    ) -> None:
        self._report, self.timezone = report, options.timezone
        zone = _zone(options.timezone)
        # How much more often a conversation's next row is older than newer.
        self._backwards = 0
        self.table = Table(
            stream,
            rows.FIELDS,
            rows.HEADERS[0],
            options.encoding,
            rows.HEADERS[1:],
            exports=exports.EXPORTS,
            chosen=names_in(options.columns),
            has_header=options.header,
            sheet=options.sheet,
        )
        if self.table.export is exports.DIFY_FEEDBACK:
            # Dify writes UTC, and does not say so.
            zone, self.timezone = UTC, "UTC"
        report.note_ignored(self.table)
        self.reader = RowReader(
            Times(zone, options.date_order),
            Ratings(),
            Speakers(options.speakers),
            is_export=self.table.export is not None,
            has_data=self.table.export in (exports.TRACES, exports.OBSERVATIONS),
        )

    def survey(self) -> Invalid | None:
        """Go through the file once for what its columns mean. Gives what is left to choose."""
        for row in yielding(self.table):
            self.reader.note(row.values)
        self.reader.speakers.settle()
        self._report.note_ignored(self.table)
        return self.reader.times.settle()

    def conversations(self) -> Iterator[Found]:
        """After `survey`. What can't be imported goes into the report."""
        with closing(Sorter()) as sorter:
            self._sort(sorter)
            for name, count, entries in yielding(sorter.groups()):
                if count > MAX_MESSAGES:
                    self._leave_out((x["line"] for x in entries if not x["error"]), TOO_LONG)
                else:
                    yield from self._of_one_id(name, list(map(Piece.from_json, entries)))
        self._report.rows.sort(key=lambda note: note.line)

    def _leave_out(self, lines: Iterator[int], cause: str) -> None:
        for line, _ in groupby(lines):
            self._report.note(line, "failed", cause)

    def _sort(self, sorter: Sorter) -> None:
        above, before = "", ("", Piece(0))
        for row in yielding(exports.rows_of(self.table)):
            name = rows.name_of(row.values)
            if rows.is_message(row.values):
                # In a sheet, only a conversation's first row may name it.
                name = above = name or above
            try:
                pieces = self._read(row, name)
            except (ValidationError, Problem) as error:
                self._report.note(row.line, "failed", described(error, self.table.columns))
                if name and not isinstance(error, NoQuestion):
                    sorter.add(name, Piece(row.line, error=True).to_json())
                continue
            if not name:
                name = _name_for(pieces, sorter)
                if rows.is_message(row.values):
                    above = name
                    cause = say(
                        "No column names the conversation, so all messages are read as one."
                    )
                    self._report.warn(row.line, cause)
            for piece in pieces:
                sorter.add(name, piece.to_json())
            if name == before[0] and (last := before[1].at) and (at := pieces[0].at):
                self._backwards += (at < last) - (at > last)
            before = name, pieces[0]

    def _read(self, row: Row, name: str) -> list[Piece]:
        if row.error:
            raise Invalid(row.error, "")
        if rows.is_message(row.values) and not name and "conversation_id" in self.table.columns:
            raise Invalid(
                "With one message to a row, each needs its conversation.",
                "Give it a value.",
                field="conversation_id",
            )
        pieces = []
        for part in rows.parts(row.values):
            piece = self.reader.read(row.line, part)
            try:
                pieces.append(replace(piece, rating=self.reader.rating_of(part)))
            except Invalid as error:
                self._report.warn(row.line, described(error, self.table.columns))
                pieces.append(piece)
            if not piece.steps and "role" in part and is_blank(part.get("content")):
                column = self.table.columns.get("content", "content")
                cause = say("A message was skipped, since its {column} is empty.", column=column)
                self._report.warn(row.line, cause)
        return pieces or [Piece(row.line)]

    def _of_one_id(self, name: str, pieces: list[Piece]) -> Iterator[Found]:
        ordered = _in_order(_each_once(pieces), runs_backwards=self._backwards > 0)
        for number, (user, theirs) in enumerate(_by_user(ordered)):
            found = Found(name, user, theirs, _said(theirs))
            if cause := self._fault_of(found):
                self._leave_out((x.line for x in theirs if not x.error), cause)
                continue
            if number:
                cause = say("Its conversation began with another user, so it is kept apart.")
                self._report.warn(found.line, cause)
            if any(len(step.text) > MAX_MESSAGE_CHARS for step, *_ in found.said):
                cause = say("A message of over 100,000 characters was shortened.")
                self._report.warn(found.line, cause)
            yield found

    def _fault_of(self, found: Found) -> str | None:
        if bad := next((piece for piece in found.pieces if piece.error), None):
            return say(
                "Its conversation was left out, since row {line} can't be read.", line=bad.line
            )
        if not any(step.role == "user" for step, *_ in found.said):
            if "input" in self.table.columns:
                empty = Invalid("It is missing or empty.", "Give it a value.", field="input")
                return described(empty, self.table.columns)
            return say("No message in it is the user's.")
        return TOO_LONG if len(found.said) > MAX_MESSAGES else None


def _name_for(pieces: Sequence[Piece], sorter: Sorter) -> str:
    """For a conversation without an id. Two people may have had just the same one."""
    steps = Trace([step for piece in pieces for step in piece.steps]).redacted().steps
    same = digest([(x.role, x.text.split()) for x in steps], pieces[0].user, pieces[0].at)
    return f"{same}-{sorter.count(same)[1] - 1}"


def _each_once(pieces: list[Piece]) -> list[Piece]:
    """Dify's feedback has a turn once for each rating, the newest first."""
    kept: dict[object, Piece] = {}
    for at, piece in enumerate(pieces):
        first = kept.setdefault(key := piece.turn_id or at, piece)
        if piece.user and not first.user:
            kept[key] = replace(first, user=piece.user)
    return list(kept.values())


def _by_user(pieces: Sequence[Piece]) -> ItemsView[str | None, list[Piece]]:
    """Two users' conversations may have one id. On the agent's own rows, the column may name the agent."""
    askers = [x.user if any(step.role == "user" for step in x.steps) else None for x in pieces]
    user, theirs = next(filter(None, askers), None), defaultdict(list)
    for piece, asker in zip(pieces, askers, strict=True):
        user = piece.user if piece.user in theirs and piece.user else asker or user
        theirs[user].append(piece)
    return theirs.items()


def _in_order(pieces: list[Piece], *, runs_backwards: bool) -> list[Piece]:
    """By time, if each row has one. Rows of the same time keep their order, in a file that runs backwards too."""
    times = [piece.at for piece in pieces if piece.at]
    if len(times) < len(pieces) or pieces[0].line == pieces[-1].line:
        return pieces
    first, last = (any(step.role == "user" for step in pieces[at].steps) for at in (0, -1))
    ends_in_question = runs_backwards and last and not first
    is_backwards = ends_in_question if times[0] == times[-1] else times[0] > times[-1]
    listed = pieces[::-1] if is_backwards else pieces
    return sorted(listed, key=lambda piece: piece.at or times[0])


def _without_known_history(answers: set[str], steps: Sequence[Step]) -> Sequence[Step]:
    """A row may repeat the conversation so far, as a model's input does."""
    turns = in_turns(steps)
    known = [at for at, turn in enumerate(turns[:-1]) if turn[-1].text in answers]
    return [step for turn in turns[known[-1] + 1 :] for step in turn] if known else steps


def _said(pieces: Sequence[Piece]) -> list[tuple[Step, Piece, list[Step]]]:
    said: list[tuple[Step, Piece, list[Step]]] = []
    prompt: list[Step] = []
    answers: set[str] = set()
    for piece in pieces:
        prompt = [step for step in piece.steps if step.role == "system"] or prompt
        steps = _without_known_history(answers, [x for x in piece.steps if x.role != "system"])
        answers.update(step.text for step in steps if step.role == "assistant")
        for step in steps:
            last = said[-1][0] if said else None
            # A tool's result may come in a row of its own.
            if last and last.tool and not last.text and step.tool and not step.arguments:
                said[-1] = replace(last, text=step.text, error=step.error), piece, prompt
            else:
                said.append((replace(step, number=len(said)), piece, prompt))
    return said
