"""Finds the run and the conversation that a call belongs to, when no header says so.

A reply leaves links: digests of the key, the user, and the turn's question, calls and answer.
The call that follows repeats those, even if its app has dropped old messages or renamed the calls.
In doubt, nothing is linked.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons.prompt import without_blocks
from app.core.runs import addresses
from app.core.runs.addresses import Address
from app.core.runs.models import Run, RunLink
from app.core.runs.transcripts import TELLING_ANSWER_BYTES
from app.core.workspaces.actor import Actor
from app.entry.gateway.dialogue import Dialogue, Exchange
from app.kit.clock import new_id, now
from app.kit.database.engine import Database
from app.kit.inputs import structured
from app.kit.text import digest
from app.kit.wrappers import own_words

LINKED_WITHIN = timedelta(hours=12)
# A tool rarely takes longer. An older link that nothing followed would only cast doubt.
ROUND_WITHIN = timedelta(minutes=2)
MAX_CANDIDATES = 50


@dataclass(frozen=True)
class Origin:
    actor: Actor
    user: str | None
    # From the headers.
    run_id: str | None
    conversation_id: str | None
    domain: str | None
    asked_at: datetime = field(default_factory=now)

    @property
    def who(self) -> tuple[str | None, ...]:
        return self.actor.app_id, self.user, self.conversation_id

    @property
    def is_known(self) -> bool:
        return bool(self.user or self.conversation_id)


@dataclass(frozen=True)
class Place:
    address: Address
    # The id of the run whose link led here.
    follows: str | None = None


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, own_words(without_blocks(text))))


def _keys(origin: Origin, turn: Exchange) -> list[str]:
    """From the most exact. Dify may rewrite a call's arguments, and a chatflow forgets the calls."""
    question, answer = _letters(turn.question), _letters(turn.answer)
    calls = [(step.tool, structured(step.arguments or "{}")) for step in turn.calls]
    said: list[object] = [(question, calls, answer)]
    if turn.answer:
        said.append((question, answer))
    elif origin.is_known:
        said.append((question, len(calls)))
    if origin.is_known and len(answer.encode()) >= TELLING_ANSWER_BYTES:
        # A chatflow also remembers the question without the prompt that it was wrapped in.
        said.append(answer)
    return [digest(origin.who, parts) for parts in said]


def _previous(turns: Sequence[Exchange]) -> str:
    """A digest of the turn before the last of these."""
    return (
        digest(_letters(turns[-2].question), _letters(turns[-2].answer)) if len(turns) > 1 else ""
    )


def _only_match(session: Session, origin: Origin, turns: Sequence[Exchange]) -> RunLink | None:
    """The link that the last of these turns left, if there is no doubt which it is."""
    recent = sa.select(RunLink).filter_by(workspace_id=origin.actor.workspace_id)
    recent = recent.where(RunLink.created_at > now() - LINKED_WITHIN)
    previous = _previous(turns)
    for key in _keys(origin, turns[-1]):
        query = recent.filter_by(key=key).order_by(RunLink.created_at.desc()).limit(MAX_CANDIDATES)
        found = session.scalars(query).all()
        # The turn before tells look-alikes apart, unless the app has dropped it.
        found = [x for x in found if x.previous == previous] or [x for x in found if not previous]
        # A known user's call that follows a link again is a retry, or a second node's.
        fitting = [x for x in found if not x.is_followed] or (found if origin.user else [])
        if not turns[-1].answer:
            fitting = [x for x in fitting if x.created_at > now() - ROUND_WITHIN] or fitting
        if fitting:
            # One user who says the same twice goes on with the later.
            return fitting[0] if len(fitting) == 1 or origin.is_known else None
    return None


def find(session: Session, origin: Origin, dialogue: Dialogue) -> Place:
    turns = dialogue.turns
    is_tool_round = bool(turns[-1].steps)
    before = turns if is_tool_round else turns[:-1]
    link = _only_match(session, origin, before) if before else None
    address = unlinked(origin).address
    if link is None or (is_tool_round and origin.run_id not in (None, link.run.name)):
        # Calls that give only a run id share their conversation too.
        run = addresses.find_run(session, origin.actor, address) if origin.run_id else None
        return Place(replace(address, conversation_id=run.conversation_id) if run else address)
    # The same question after the same turn is the same run, however often it is sent.
    name = link.run.name if is_tool_round else digest(link.run_id, turns[-1].question)
    linked = replace(address, run=origin.run_id or name, conversation_id=link.run.conversation_id)
    return Place(linked, link.run_id)


def unlinked(origin: Origin) -> Place:
    address = Address(
        origin.run_id or new_id(),
        origin.conversation_id,
        addresses.end_user(origin.user),
        origin.domain,
        asked_at=origin.asked_at,
        conversation_id=new_id(),
        by_gateway=True,
        may_refuse=False,
    )
    return Place(address)


def leave(
    db: Database, session: Session, origin: Origin, place: Place, run: Run, answered: Dialogue
) -> None:
    """Leave this reply's links, and mark those that led to it as followed."""
    if place.follows:
        led_here = sa.update(RunLink).filter_by(run_id=place.follows)
        session.execute(led_here.values(is_followed=True))
    turns = answered.turns
    link = {"workspace_id": run.workspace_id, "run_id": run.id, "previous": _previous(turns)}
    rows = [link | {"key": key, "is_followed": False} for key in _keys(origin, turns[-1])]
    session.execute(db.insert(RunLink).on_conflict_do_nothing(), rows)
