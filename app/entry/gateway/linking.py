"""Finds the run and the conversation that a call belongs to, when no header says so.

A reply leaves links: digests of the key, the user, and the turn's question, calls and answer.
The call that follows repeats those, even if its app has dropped old messages or renamed the calls.
In doubt, nothing is linked.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.runs import addresses
from app.core.runs.addresses import Address
from app.core.runs.models import Run, RunLink
from app.core.runs.transcripts import TELLING_ANSWER_BYTES
from app.entry.gateway import pipelines
from app.entry.gateway.dialogue import Dialogue, Exchange, letters
from app.entry.gateway.origin import Origin
from app.kit.clock import now
from app.kit.database.engine import insert_if_new
from app.kit.inputs import structured
from app.kit.text import digest

LINKED_WITHIN = timedelta(hours=12)
# A tool rarely takes longer. An older link that nothing followed would only cast doubt.
ROUND_WITHIN = timedelta(minutes=2)
MAX_CANDIDATES = 50
# Enough of a digest to tell those apart.
SHORT = 8


@dataclass(frozen=True)
class Place:
    address: Address
    # The id of the run whose link led here.
    linked_to: str | None = None


def _keys(origin: Origin, turn: Exchange) -> list[str]:
    """From the most exact. Dify may rewrite a call's arguments, and a chatflow forgets the calls."""
    question, answer = letters(turn.question), letters(turn.answer)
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
        digest(letters(turns[-2].question), letters(turns[-2].answer))[:SHORT]
        if len(turns) > 1
        else ""
    )


def _next_name(run_id: str, question: str) -> str:
    """The same question after the same turn is the same run, however often it is sent."""
    return digest(run_id, question)


_WITH_KEY = (
    sa.select(RunLink)
    .filter_by(workspace_id=sa.bindparam("workspace_id"), key=sa.bindparam("key"))
    .where(RunLink.created_at > sa.bindparam("since"))
    .order_by(RunLink.created_at.desc())
    .limit(MAX_CANDIDATES)
)


def _only_match(
    session: Session, origin: Origin, turns: Sequence[Exchange], question: str | None
) -> RunLink | None:
    """The link that the last of these turns left, if there is no doubt which it is.

    `question` is the user's next message, if the call has one.
    """
    workspace_id, previous = origin.actor.workspace_id, _previous(turns)
    recent = {"workspace_id": workspace_id, "since": now() - LINKED_WITHIN}

    def is_regenerated(link: RunLink) -> bool:
        name = question and _next_name(link.run_id, question)
        return bool(name and addresses.runs_named(session, workspace_id, name))

    for key in _keys(origin, turns[-1]):
        found = session.scalars(_WITH_KEY, recent | {"key": key}).all()
        # The turn before tells look-alikes apart, unless the app has dropped it.
        found = [x for x in found if x.previous[:SHORT] == previous] or [
            x for x in found if not previous
        ]
        # A known caller who follows a link again retries, or has a second node.
        fitting = [x for x in found if not x.is_followed] or [
            x for x in found if origin.is_known or is_regenerated(x)
        ]
        if not turns[-1].answer:
            fitting = [x for x in fitting if x.created_at > now() - ROUND_WITHIN] or fitting
        if fitting:
            # One user who says the same twice goes on with the later.
            return fitting[0] if len(fitting) == 1 or origin.is_known else None
    return None


def _after(origin: Origin, run: Run, question: str | None) -> Place:
    """The run's next tool round or, with a question, the turn that follows it."""
    address = replace(origin.new_address(), conversation_id=run.conversation_id)
    if question is None:
        return Place(replace(address, run=run.name), run.id)
    name = origin.run_id or _next_name(run.id, question)
    return Place(replace(address, run=name, follows=run.id), run.id)


def find(session: Session, origin: Origin, dialogue: Dialogue) -> Place:
    turns = dialogue.turns
    question = None if turns[-1].steps else turns[-1].question
    before = turns if question is None else turns[:-1]
    link = _only_match(session, origin, before, question) if before else None
    place = _after(origin, link.run, question) if link else Place(origin.new_address())
    if origin.run_id and (link is None or place.address.run != origin.run_id):
        # Calls that give only a run id share their conversation too.
        address = origin.new_address()
        run = addresses.find_run(session, origin.actor, address)
        return Place(replace(address, conversation_id=run.conversation_id) if run else address)
    if question is None or origin.run_id or not origin.is_known:
        return place
    if (run := pipelines.run_under_way(session, origin, dialogue, place.linked_to)) is None:
        return place
    conversation_id = (link.run if link else run).conversation_id
    return replace(
        place, address=replace(place.address, run=run.name, conversation_id=conversation_id)
    )


def after_stored(origin: Origin, run: Run, own: Dialogue) -> Place:
    """For a request that names the reply before it, and brings only what has come since."""
    return _after(origin, run, own.turns[-1].question if own.turns else None)


_FOLLOWED = sa.update(RunLink).where(RunLink.run_id == sa.bindparam("id")).values(is_followed=True)


def leave(
    session: Session,
    origin: Origin,
    place: Place,
    run: Run,
    answered: Sequence[Dialogue],
) -> None:
    """Leave links for each way in which the reply may be repeated, and mark those that led to it."""
    execute = session.connection().execute
    if place.linked_to:
        execute(_FOLLOWED, {"id": place.linked_to})
    link = {"workspace_id": run.workspace_id, "run_id": run.id, "is_followed": False}
    link["previous"] = _previous(answered[0].turns)
    keys = {key for dialogue in answered for key in _keys(origin, dialogue.turns[-1])}
    execute(
        insert_if_new(session.get_bind().dialect.name, RunLink),
        [link | {"key": key} for key in sorted(keys)],
    )
