"""Finds the run and the conversation that a call belongs to, when no header says so.

A reply leaves links: digests of the key, the user, and the turn's question, calls and answer.
The call that follows repeats those, even if its app has dropped old messages or renamed the calls.
In doubt, nothing is linked.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons.prompt import without_blocks
from app.core.runs.models import RunLink
from app.core.workspaces.actor import Actor
from app.entry.gateway.dialogue import Dialogue, Turn
from app.kit.clock import new_id, now
from app.kit.database.engine import Database
from app.kit.inputs import structured
from app.kit.text import digest

LINKED_WITHIN = timedelta(hours=12)
# A tool rarely takes longer. An older link that nothing followed would only cast doubt.
ROUND_WITHIN = timedelta(minutes=2)
TELLING_ANSWER_BYTES = 20
MAX_CANDIDATES = 50


@dataclass(frozen=True)
class Origin:
    actor: Actor
    user: str | None
    # From the headers.
    run_id: str | None
    conversation_id: str | None

    @property
    def who(self) -> tuple[str | None, ...]:
        return self.actor.app_id, self.user, self.conversation_id

    @property
    def is_known(self) -> bool:
        return bool(self.user or self.conversation_id)


@dataclass(frozen=True)
class Place:
    run_id: str
    conversation_id: str
    # The run whose link led here.
    follows: str | None = None


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, without_blocks(text)))


def _keys(origin: Origin, turn: Turn) -> list[str]:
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


def _previous(turns: Sequence[Turn]) -> str:
    """A digest of the turn before the last of these."""
    return (
        digest(_letters(turns[-2].question), _letters(turns[-2].answer)) if len(turns) > 1 else ""
    )


def _only_match(session: Session, origin: Origin, turns: Sequence[Turn]) -> RunLink | None:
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
    if link is None or (is_tool_round and origin.run_id not in (None, link.run_id)):
        return unlinked(origin)
    # The same question after the same turn is the same run, however often it is sent.
    run_id = link.run_id if is_tool_round else digest(link.run_id, turns[-1].question)
    return Place(
        origin.run_id or run_id, origin.conversation_id or link.conversation_id, link.run_id
    )


def unlinked(origin: Origin) -> Place:
    run_id = origin.run_id or new_id()
    # Calls that give only a run id then share their conversation too.
    return Place(run_id, origin.conversation_id or digest("conversation", run_id))


def leave(db: Database, session: Session, origin: Origin, place: Place, answered: Dialogue) -> None:
    """Leave this reply's links, and mark those that led to it as followed."""
    ours = {"workspace_id": origin.actor.workspace_id}
    if place.follows:
        led_here = sa.update(RunLink).filter_by(**ours, run_id=place.follows)
        session.execute(led_here.values(is_followed=True))
    turns = answered.turns
    link = {
        "conversation_id": place.conversation_id,
        "previous": _previous(turns),
        "is_followed": False,
    }
    rows = [ours | link | {"key": key, "run_id": place.run_id} for key in _keys(origin, turns[-1])]
    session.execute(db.insert(RunLink).on_conflict_do_nothing(), rows)
