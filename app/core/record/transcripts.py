"""Reads the record: a call as its trace, a run's answer, and the turns that are remembered."""

from collections.abc import Collection, Sequence
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.record import messages, record
from app.core.record.models import Call, Conversation, Message, Prompt, Run
from app.core.traces.trace import OfferedTool, Step, Trace, in_turns
from app.kit.text import one_line, shorten

RECENT_TURNS = 6
MAX_TEXT_CHARS = 2000
# A shorter reply may be a label or a verdict, and may stand in any text by chance.
TELLING_ANSWER_BYTES = 20
QUOTED_CHARS = 100
LATEST_CALLS = 8
_BETWEEN = sa.select(Message).where(
    Message.conversation_id == sa.bindparam("id"),
    Message.position.between(sa.bindparam("first"), sa.bindparam("last")),
    Message.text.is_not(None),
)


def _readable(conversation_id: str) -> sa.Select[Message]:
    query = sa.select(Message).filter_by(conversation_id=conversation_id)
    return query.where(Message.text.is_not(None))


def trace_of(session: Session, call: Call, context: int | None = None) -> Trace | None:
    """None if its text is gone. Steps of earlier turns that were erased or have expired are missing.

    `context` is for a caller that needs only so many steps of the earlier turns.
    """
    if call.layout is None:
        return None
    placed = messages.laid_out(call.layout)
    if context is not None:
        placed = [(at, number) for at, number in placed if number >= call.start - context]
    positions = [position for position, _ in placed] or [0]
    within = {"id": call.run.conversation_id, "first": min(positions), "last": max(positions)}
    found = {x.position: x for x in session.scalars(_BETWEEN, within)}
    prompt, tools, request = (
        session.get_one(Prompt, id).content if id else []
        for id in (call.prompt_id, call.tools_id, call.request_id)
    )
    steps = [messages.as_step(found[at], number) for at, number in placed if at in found]
    return Trace(
        [*(Step(**step) for step in prompt), *steps],
        call.length,
        [OfferedTool(**tool) for tool in tools],
        call.start,
        call.model,
        call.options or {},
        request[0] if request else {},
    )


def _shown_later(session: Session, calls: Sequence[Call]) -> list[Call]:
    """Of one run's calls, those whose reply the next turn had as its history."""
    run = calls[0].run
    later = sa.select(Call.layout).join(Run).where(Run.conversation_id == run.conversation_id)
    layouts = session.scalars(later.where(Run.follows_id == run.id).limit(LATEST_CALLS))
    shown = {position for layout in layouts for position, _ in messages.laid_out(layout)}
    return [x for x in calls if x.layout and messages.laid_out(x.layout)[-1][0] in shown]


def answering_call(session: Session, calls: Sequence[Call]) -> Call | None:
    """Of a run's calls, oldest first, the one whose reply the user got.

    That is the one that the next turn shows, or else the last. One that is unfinished, only checks
    or rewords an earlier reply, or gives a mere label, is passed over.
    """
    readable = [call for call in calls if call.layout is not None and call.way_in != "refine"]
    finished = [call for call in readable if not call.is_open] or readable
    if len(finished) < 2 or finished[-1].way_in != "gateway":
        return finished[-1] if finished else None
    ranks, replies, shown = {}, list[str](), _shown_later(session, finished)
    for order, call in enumerate(finished):
        trace = trace_of(session, call, context=0) or Trace()
        own = in_turns(trace.steps)[-1] if trace.steps else []
        asked = one_line(" ".join(step.text for step in own if step.role == "user"))
        is_check = any(reply in asked for reply in replies)
        is_telling = len(trace.answer.encode()) >= TELLING_ANSWER_BYTES
        has_tools = any(step.tool for step in own)
        ranks[call] = (not is_check, call in shown, is_telling or has_tools, order)
        is_new = one_line(trace.answer) not in asked
        replies += [one_line(trace.answer)[:QUOTED_CHARS]] if trace.answer and is_new else []
    return max(finished, key=ranks.__getitem__)


def _as_remembered(message: Message) -> Step:
    return Step(message.role, shorten((message.text or "").strip(), MAX_TEXT_CHARS))


def remembered(
    session: Session, conversation: Conversation, before: datetime | None = None
) -> list[Message]:
    """The latest questions and answers, oldest first."""
    query = _readable(conversation.id).filter_by(is_turn=True).join(Run)
    query = query.where(Run.created_at < before) if before else query
    latest = query.order_by(Run.created_at.desc(), Message.position.desc()).limit(4 * RECENT_TURNS)
    kept: list[Message] = []
    for message in reversed(session.scalars(latest).all()):
        # A question comes twice where its retrieval and its report share no run id.
        if kept and (
            _as_remembered(kept[-1]) == _as_remembered(message) or _is_revised(kept[-1], message)
        ):
            kept.pop()
        kept.append(message)
    starts = [at for at, message in enumerate(kept) if message.role == "user"]
    return kept[starts[-RECENT_TURNS:][0] :] if starts else []


def _is_revised(earlier: Message, later: Message) -> bool:
    return earlier.role == later.role == "assistant"


def steps_before(
    session: Session, conversation: Conversation, run: Run | None, question: str
) -> list[Step]:
    """What was said before this redacted question. A turn may ask for lessons more than once."""
    said = remembered(session, conversation)
    if starts := [at for at, message in enumerate(said) if message.role == "user"]:
        last = said[starts[-1]]
        is_same_turn = last is said[-1] or (run is not None and last.run_id == run.id)
        if is_same_turn and _as_remembered(last).text == question:
            del said[starts[-1] :]
    return list(map(_as_remembered, said))


def steps_at(session: Session, conversation_id: str, positions: Sequence[int]) -> list[Step]:
    query = _readable(conversation_id).where(Message.position.in_(positions))
    found = {message.position: message for message in session.scalars(query)}
    return [_as_remembered(found[at]) for at in positions if at in found]


def turn_texts(session: Session, run_ids: Collection[str]) -> dict[tuple[str, str], str]:
    """By run and role, the run's question and its answer."""
    query = sa.select(Message).filter_by(is_turn=True).where(Message.run_id.in_(run_ids))
    found = session.scalars(query.order_by(Message.position))
    return {(message.run_id, message.role): message.text or "" for message in found}


def question_of(session: Session, run: Run) -> str:
    """The user's first message in it, or a later one that the first only wraps in a prompt."""
    asked = sa.select(Message.text).filter_by(run_id=run.id, is_turn=True, role="user")
    texts = session.scalars(asked.order_by(Message.position).limit(LATEST_CALLS))
    first, *later = [*filter(None, texts)] or [run.question or ""]
    return next((text for text in later if text in first), first)


def answer_of(session: Session, run: Run) -> str:
    """Empty while it has none."""
    calls = record.calls_of(session, run)
    if len(calls) > 1 and (call := answering_call(session, calls)):
        [call, *_] = [x for x in reversed(_shown_later(session, calls)) if not x.is_open] or [call]
        trace = trace_of(session, call, context=0)
        return trace.answer if trace and not call.is_open else ""
    return turn_texts(session, [run.id]).get((run.id, "assistant"), "")
