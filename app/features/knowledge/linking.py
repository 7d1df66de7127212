"""What a reviewer does with two items: link them, or let one take the other's place."""

import sqlalchemy as sa
from pydantic import Field

from app.core.knowledge import audience, gate, links, replacing, repository
from app.core.knowledge.history import ChangeSet
from app.core.knowledge.models import Event, Item
from app.core.knowledge.replies import ConflictOut, ExperienceOut
from app.core.knowledge.schemas import Edits, LinkCreate
from app.core.workspaces.actor import Actor
from app.features.knowledge import editing, merging
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Conflict, Invalid
from app.kit.inputs import Input, Names, example
from app.kit.messages import say, sentences
from app.search.writer import IndexWriter

MAX_CONFLICTS = 200


class Supersede(Input):
    model_config = example(other_ids=["the id of another experience"])

    other_ids: Names = Field(min_length=1, max_length=200)


def link(
    db: Database, writer: IndexWriter, actor: Actor, id: str, request: LinkCreate
) -> ChangeSet:
    why = say("{link} {lesson}", link=say(request.kind), lesson=request.other_id)
    with editing.acting(db, writer, actor, "linked", why) as change:
        item = editing.open_item(change, id)
        other = repository.get(change.session, actor, request.other_id, field="other_id")
        if other is item or (other.kind != item.kind and request.kind in ("merge", "goes_with")):
            raise Invalid("It can't be linked to that.", "Name another lesson.", field="other_id")
        if request.kind == "merge":
            merging.merge(change, item, other)
        elif request.kind == "supersedes":
            _replace(change, item, other)
        else:
            replaced = {"supersedes": other, "superseded_by": item}.get(
                links.between(item, other) or ""
            )
            if replaced and replaced.status not in replacing.IN_PLAY:
                _bring_back(change, change.edit(replaced))
            replacing.link(change, item, other, request.kind, learned=request.kind == "conflicts")
    return change


def _bring_back(change: ChangeSet, item: Item) -> None:
    """It is on again as the statement that it was. One that was never approved still waits."""
    if item.merged_into:
        merging.undo(change, item)
    if _was_waiting(change, item):
        gate.hold(item, [gate.reason("held")])
    else:
        gate.settle(item, "active")


def _was_waiting(change: ChangeSet, item: Item) -> bool:
    events = sa.select(Event.before).filter_by(item_id=item.id).order_by(Event.version.desc())
    states = (old["status"] for old in change.session.scalars(events) if old and "status" in old)
    return next(states, None) == "pending"


def supersede(
    db: Database,
    writer: IndexWriter,
    actor: Actor,
    id: str,
    request: Supersede,
    edits: Edits | None = None,
) -> ChangeSet:
    """All are replaced, or none. `edits` are made to the item in the same change."""
    edits = edits or Edits()
    why = say("{link} {lesson}", link=say("supersedes"), lesson=" ".join(request.other_ids))
    why = sentences(why, edits.note) if edits.note else why
    with editing.acting(db, writer, actor, "replaced", edits.note) as change:
        change.edit(repository.get(change.session, actor, id), "linked", why)
        item = editing.apply_edits(change, id, edits)
        for other_id in dict.fromkeys(request.other_ids):
            _replace(change, item, repository.get(change.session, actor, other_id))
    return change


def _replace(change: ChangeSet, item: Item, other: Item) -> None:
    if other is item:
        raise Invalid("It can't supersede itself.", "Name other lessons.", field="other_ids")
    if item.status == "active" and item.has_expired(now()):
        # Approval removes the date, and nobody has seen yet that it has passed.
        raise Conflict("Its last day has passed.", "Give it a new date first, or clear the date.")
    editing.turn_on(change, item)
    if not replacing.outranks(item, other):
        editing.restate(item)
    replacing.link(change, item, other, "supersedes")
    # The rule only ever turns off what is on for the same people.
    if other.status != "active" or not audience.overlap(item, other):
        gate.settle(other, "rejected")


def conflicts(db: Database, actor: Actor) -> list[ConflictOut]:
    """Each item that is in review for a contradiction, beside the other side."""
    queued = repository.for_review(actor).order_by(Item.id.desc())
    found: list[ConflictOut] = []
    with db.read() as session:
        for item in session.scalars(queued.execution_options(yield_per=MAX_CONFLICTS)):
            for other in replacing.undecided(session, item):
                sides = map(ExperienceOut.model_validate, (item, other))
                found.append(ConflictOut(lesson=next(sides), other=next(sides)))
            if len(found) >= MAX_CONFLICTS:
                break
    return found
