"""A removed trigger stays with the event that removed it, so that a restore can bring it back."""

import json
from collections.abc import Collection, Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import triggers
from app.core.lessons.models import Event, Item, StoredTrigger, TriggerKind

# What other acts remove, an erasure for one, must not come back.
_KEEPING = ("trigger", "edited", "approved", "restored", "undone")


def _taken_in(session: Session, lesson: Item) -> set[str]:
    """The texts that it has from lessons that were merged into it."""
    with session.no_autoflush:
        merged = session.scalars(sa.select(Item).filter_by(merged_into=lesson.id)).all()
    return {triggers.as_trigger(text) for copy in merged for text in triggers.all_texts(copy)}


def keep(session: Session, event: Event, lesson: Item, had: Sequence[StoredTrigger]) -> None:
    if event.action in _KEEPING and (gone := [x for x in had if x not in lesson.triggers]):
        # A merged lesson may be purged, and then no copy of its words may be left here.
        theirs = _taken_in(session, lesson)
        event.removed_triggers = [x for x in gone if x["text"] not in theirs] or None


def as_of(session: Session, lesson: Item, ids: Collection[str]) -> list[StoredTrigger]:
    """Its triggers, were it taken back to the version that has these `trigger_ids`.

    What people have added since goes. What runs, a model or a merge have added stays.
    """
    removals = sa.select(Event.removed_triggers).filter_by(lesson_id=lesson.id)
    removals = removals.where(Event.removed_triggers.is_not(None)).order_by(Event.version)
    known = [*(x for removed in session.scalars(removals) for x in removed or ()), *lesson.triggers]
    then = {x["id"]: x for x in known if triggers.versioned_id(x) in ids}
    theirs = _taken_in(session, lesson)
    staying = {
        x["id"]: x
        for x in lesson.triggers
        if x["id"] in then or x["run_id"] or x.get("generated") or x["text"] in theirs
    }
    return list((staying | then).values())


def forget_run(session: Session, workspace_id: int, run_id: str, *kinds: TriggerKind) -> None:
    events = sa.select(Event).where(Event.lesson.has(workspace_id=workspace_id))
    cited = json.dumps(run_id, ensure_ascii=False)
    cites_it = sa.cast(Event.removed_triggers, sa.Text).contains(cited, autoescape=True)
    for event in session.scalars(events.where(Event.action.in_(_KEEPING), cites_it)).all():
        removed = event.removed_triggers or ()
        kept = [x for x in removed if x["run_id"] != run_id or x["kind"] not in kinds]
        event.removed_triggers = kept or None
