"""An item's hints: the texts through which it is matched, and those that rule it out.

A removed one stays with the version that removed it, so that a restore can bring it back.
"""

import json
from collections.abc import Collection, Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge.models import Event, Item, StoredTrigger, TriggerKind
from app.kit import personal
from app.kit.text import digest, fold, one_line, shorten
from app.kit.words import says_something

MAX_TRIGGER_CHARS = 300
# What other acts remove, an erasure for one, must not come back.
_KEEPING = ("trigger", "edited", "approved", "restored", "undone")


def phrases(item: Item) -> list[str]:
    extra = [hint["text"] for hint in item.triggers if hint["kind"] != "counter"]
    return list(dict.fromkeys(filter(None, [item.problem, item.source_query, *extra])))


def counter_examples(item: Item) -> list[str]:
    return [hint["text"] for hint in item.triggers if hint["kind"] == "counter"]


def all_texts(item: Item) -> list[str]:
    """Those that are embedded."""
    return [*phrases(item), *counter_examples(item), item.right_action]


def taught(item: Item) -> int:
    return sum(hint["kind"] == "learned" for hint in item.triggers)


def as_trigger(query: str) -> str:
    return shorten(one_line(query), MAX_TRIGGER_CHARS)


def id_of(text: str) -> str:
    return digest(fold(as_trigger(text)))[:12]


def versioned_id(trigger: StoredTrigger) -> str:
    """What a version of its lesson calls it."""
    return f"{trigger['kind']}:{trigger['id']}"


def add(
    item: Item,
    text: str,
    kind: TriggerKind,
    *,
    cap: int,
    run_id: str | None = None,
    generated: bool = False,
) -> None:
    """Add a trigger or counter-example, or change its kind.

    Over the cap, the oldest of its kind goes. One that a model `generated` goes before any other,
    and never overrules what is there.
    """
    text = as_trigger(text)
    id = id_of(text)
    is_own = fold(text) in (fold(item.problem), fold(item.source_query or ""))
    known = next((hint for hint in item.triggers if hint["id"] == id), None)
    if not text or (generated and (known or is_own)):
        return
    agrees = known and (known["kind"] == "counter") == (kind == "counter")
    if known and agrees and not known.get("generated"):
        return
    kept = [hint for hint in item.triggers if hint is not known]
    if kind == "counter" or not is_own:
        kept.append({"id": id, "text": text, "kind": kind, "run_id": run_id})
    if generated:
        kept[-1]["generated"] = True
    newest_first = [hint for hint in reversed(kept) if hint["kind"] == kind]
    surplus = sorted(newest_first, key=lambda hint: hint.get("generated", False))[cap:]
    item.triggers = [hint for hint in kept if hint not in surplus]


def learn(item: Item, query: str, kind: TriggerKind, *, cap: int, run_id: str | None) -> None:
    """Add a run's query, without names and codes, unless it is a mere "yes" or a number."""
    if says_something(query := personal.masked(query)):
        add(item, query, kind, cap=cap, run_id=run_id)


def outdate_hints(item: Item) -> None:
    """The problem has changed, so a model is to write its example questions again."""
    item.triggers = [t for t in item.triggers if t["run_id"] or not t.get("generated")]
    item.needs_hints = item.kind == "lesson"


def forget_run(item: Item, run_id: str, *kinds: TriggerKind) -> None:
    item.triggers = [
        hint for hint in item.triggers if hint["run_id"] != run_id or hint["kind"] not in kinds
    ]


def _taken_in(session: Session, item: Item) -> set[str]:
    """The texts that it has from lessons that were merged into it."""
    with session.no_autoflush:
        merged = session.scalars(sa.select(Item).filter_by(merged_into=item.id)).all()
    return {as_trigger(text) for copy in merged for text in all_texts(copy)}


def keep_removed(session: Session, event: Event, item: Item, had: Sequence[StoredTrigger]) -> None:
    if event.action in _KEEPING and (gone := [x for x in had if x not in item.triggers]):
        # A merged lesson may be purged, and then no copy of its words may be left here.
        theirs = _taken_in(session, item)
        event.removed_triggers = [x for x in gone if x["text"] not in theirs] or None


def as_of(session: Session, item: Item, ids: Collection[str]) -> list[StoredTrigger]:
    """Its triggers, were it taken back to the version that has these `trigger_ids`.

    What people have added since goes. What runs, a model or a merge have added stays.
    """
    removals = sa.select(Event.removed_triggers).filter_by(item_id=item.id)
    removals = removals.where(Event.removed_triggers.is_not(None)).order_by(Event.version)
    known = [*(x for removed in session.scalars(removals) for x in removed or ()), *item.triggers]
    then = {x["id"]: x for x in known if versioned_id(x) in ids}
    theirs = _taken_in(session, item)
    staying = {
        x["id"]: x
        for x in item.triggers
        if x["id"] in then or x["run_id"] or x.get("generated") or x["text"] in theirs
    }
    return list((staying | then).values())


def forget_removed(session: Session, workspace_id: int, run_id: str, *kinds: TriggerKind) -> None:
    events = sa.select(Event).where(Event.item.has(workspace_id=workspace_id))
    cited = json.dumps(run_id, ensure_ascii=False)
    cites_it = sa.cast(Event.removed_triggers, sa.Text).contains(cited, autoescape=True)
    for event in session.scalars(events.where(Event.action.in_(_KEEPING), cites_it)).all():
        removed = event.removed_triggers or ()
        kept = [x for x in removed if x["run_id"] != run_id or x["kind"] not in kinds]
        event.removed_triggers = kept or None
