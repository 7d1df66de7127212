"""Stores each message of a conversation once, under the run in which it was said."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.record import full_text, tombstones
from app.core.record.models import Call, Conversation, Message, Run
from app.core.record.retrievals import Retrieval
from app.core.traces.trace import Step, in_turns
from app.kit.redaction import redact
from app.kit.text import digest

# The most values to list in one query.
MAX_LISTED = 50
_STORED = (
    sa.select(Message.digest, Message.position, Message.run_id, Message.is_history, Run.created_at)
    .join(Run)
    .where(Message.conversation_id == sa.bindparam("id"))
    .order_by(Message.position)
)
_STORED_AMONG = _STORED.where(Message.digest.in_(sa.bindparam("wanted", expanding=True)))


class _Stored(NamedTuple):
    position: int
    run_id: str
    is_history: bool
    asked_at: datetime


def digest_of(step: Step) -> str:
    return digest(step.role, step.text.strip(), step.tool, step.arguments, step.error)[:16]


def as_step(message: Message, number: int = 0) -> Step:
    return Step(
        message.role,
        message.text or "",
        message.tool,
        message.arguments,
        message.error,
        number,
        message.native,
    )


def next_message(
    conversation: Conversation, run_id: str, step: Step, *, is_history: bool = False
) -> Message:
    conversation.message_count += 1
    return Message(
        conversation_id=conversation.id,
        position=conversation.message_count,
        run_id=run_id,
        digest=digest_of(step),
        role=step.role,
        text=step.text,
        tool=step.tool,
        arguments=step.arguments,
        native=step.native,
        error=step.error,
        is_turn=False,
        is_history=is_history,
    )


def _add(session: Session, conversation: Conversation, new: Sequence[Message]) -> None:
    if new:
        session.add_all(new)
        full_text.add(session, conversation, new, are_all=len(new) == conversation.message_count)


def _by_digest(
    session: Session, conversation: Conversation, wanted: Sequence[str] | None
) -> dict[str, list[_Stored]]:
    found: dict[str, list[_Stored]] = defaultdict(list)
    query = _STORED_AMONG if wanted is not None and len(wanted) < MAX_LISTED else _STORED
    if conversation.message_count:
        for row in session.connection().execute(query, {"id": conversation.id, "wanted": wanted}):
            found[row.digest].append(_Stored._make(row[1:]))
    return found


def _take(stored: list[_Stored], fitting: Iterable[_Stored]) -> _Stored | None:
    """Each stands for one message of a call, so that a second "yes" is stored too."""
    if found := next(iter(fitting), None):
        stored.remove(found)
    return found


def store(session: Session, run: Run, steps: Sequence[Step]) -> list[tuple[int, int]]:
    """Add the steps that the conversation lacks. Returns each one's position and number."""
    conversation, (*history, own) = run.conversation, in_turns(steps) or [[]]
    *digests, own_digests = ([digest_of(step) for step in turn] for turn in (*history, own))
    stored = _by_digest(session, conversation, None if history else own_digests)
    matches = [[_take(stored[key], stored[key]) for key in turn] for turn in digests]
    unseen = {
        at: [(step.role, key) for step, key in zip(turn, digests[at], strict=True)]
        for at, turn in enumerate(history)
        if not all(matches[at])
    }
    erased = tombstones.erased_among(session, conversation, unseen)

    placed: list[tuple[int, int]] = []
    new: list[Message] = []
    for at, turn in enumerate(history):
        # What is new in an earlier turn belongs to that turn's run, and is erased with it.
        owner = next(filter(None, reversed(matches[at])), None)
        run_id, is_history = (owner.run_id, owner.is_history) if owner else (run.id, True)
        for step, match in zip(turn, matches[at], strict=True):
            if match:
                placed.append((match.position, step.number))
            elif at not in erased:
                new.append(next_message(conversation, run_id, step, is_history=is_history))
                placed.append((new[-1].position, step.number))
    for step, key in zip(own, own_digests, strict=True):
        same = stored[key]
        # A later turn may have been stored first, with this one as its history.
        ours = (
            x for x in same if x.run_id == run.id or (x.is_history and x.asked_at > run.created_at)
        )
        if (match := _take(same, ours)) is None:
            new.append(next_message(conversation, run.id, step))
        elif match.run_id != run.id:
            quoted = session.get_one(Message, (conversation.id, match.position))
            quoted.run_id, quoted.is_history = run.id, False
        placed.append(((match or new[-1]).position, step.number))
    _add(session, conversation, new)
    return placed


def as_stretches(placed: Iterable[tuple[int, int]]) -> list[list[int]]:
    """So that a long history, which comes in its order, takes one entry."""
    stretches: list[list[int]] = []
    for position, number in placed:
        first, first_number, count = stretches[-1] if stretches else (0, 0, 0)
        if count and (position, number) == (first + count, first_number + count):
            stretches[-1][2] += 1
        else:
            stretches.append([position, number, 1])
    return stretches


def laid_out(layout: Sequence[Sequence[int]] | None) -> list[tuple[int, int]]:
    """Each message's position, with its step's number."""
    return [(at + n, number + n) for at, number, count in layout or () for n in range(count)]


def mark_new(session: Session, run: Run, steps: Sequence[Step]) -> bool:
    """`mark_turn` with no query, if all of these are among the messages that wait for a flush."""
    new = {x.digest: x for x in session.new if isinstance(x, Message) and x.run_id == run.id}
    if not all(digest_of(step) in new for step in steps):
        return False
    for step in steps:
        new[digest_of(step)].is_turn = True
    return True


def mark_turn(session: Session, run: Run, steps: Sequence[Step]) -> None:
    """Mark these as the run's question and answer, and add those that no call has brought."""
    known: Sequence[Message] = []
    if run.has_text:
        own = sa.select(Message).filter_by(run_id=run.id).order_by(Message.position)
        fitting = Message.is_turn | Message.digest.in_(list(map(digest_of, steps)))
        known = session.scalars(own.where(fitting)).all()
    latest = next((x for x in reversed(known) if x.is_turn and x.role == "user"), None)
    new = []
    for step in steps:
        message = next((x for x in reversed(known) if x.digest == digest_of(step)), None)
        # A caller that keeps one run id for a whole conversation may ask "yes" twice.
        is_asked_anew = len(steps) == 1 and message and message.is_turn and message is not latest
        if message is None or is_asked_anew:
            new.append(message := next_message(run.conversation, run.id, step))
        message.is_turn = True
    _add(session, run.conversation, new)


def hide_user_ids(session: Session, conversation: Conversation, ids: Collection[str]) -> None:
    """A later call may show that a word of an earlier one was a user's id."""
    if not (ids and conversation.message_count):
        return
    both = sa.func.coalesce(Message.arguments, "") + " " + Message.text
    query = sa.select(Message).filter_by(conversation_id=conversation.id)
    # A table of users is no reason for a query of that length.
    if len(ids) < MAX_LISTED:
        query = query.where(sa.or_(*(both.contains(id, autoescape=True) for id in ids)))
    has_changed = False
    for message in session.scalars(query.where(Message.text.is_not(None))).all():
        step, known = as_step(message), frozenset(ids)
        arguments = step.arguments and redact(step.arguments, known)
        if (hidden := replace(step, text=redact(step.text, known), arguments=arguments)) != step:
            message.text, message.arguments = hidden.text, hidden.arguments
            message.digest, has_changed = digest_of(hidden), True
    if has_changed:
        full_text.reindex(session, conversation)
        _hide_in_copies(session, conversation, frozenset(ids))


def _hide_in_copies(session: Session, conversation: Conversation, ids: frozenset[str]) -> None:
    """A run and its retrievals have the user's question too."""
    theirs = Run.conversation_id == conversation.id
    for run in session.scalars(sa.select(Run).where(theirs)).all():
        run.question = run.question and redact(run.question, ids)
    for retrieval in session.scalars(sa.select(Retrieval).join(Run).where(theirs)).all():
        retrieval.query, retrieval.to_judge = redact(retrieval.query, ids), None
    held = sa.select(Call).join(Run).where(theirs, Call.attempts.is_not(None))
    for call in session.scalars(held).all():
        call.attempts = [{**x, "text": redact(x["text"], ids)} for x in call.attempts or ()]
