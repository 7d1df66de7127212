"""One lesson takes in another that says the same, with its counts and hints."""

from app.core.knowledge import gate, replacing, triggers
from app.core.knowledge.history import ChangeSet
from app.core.knowledge.models import Item
from app.kit.messages import say
from app.kit.text import fold

COUNTS = ("hit_count", "succeeded", "failed", "evidence")


def worth_keeping(lesson: Item) -> tuple[object, ...]:
    """Sorts first the one that is to take the others in."""
    merits = lesson.enforced, lesson.verdict == "helps", lesson.reviewed, lesson.check
    return *(not merit for merit in merits), -lesson.hit_count, lesson.id


def merge(change: ChangeSet, keeper: Item, copy: Item) -> None:
    if copy.merged_into:
        return
    change.edit(keeper, "merged", say("With {lesson}", lesson=copy.id))
    change.edit(copy, "merged", say("Into {lesson}", lesson=keeper.id))
    take_in(change, keeper, copy)
    # What the copy had replaced must not come back.
    replacing.turn_off(change, keeper, copy)
    copy.merged_into = keeper.id
    gate.settle(copy, "archived")


def undo(change: ChangeSet, copy: Item) -> None:
    """Set the copy beside its keeper again, not to be merged a second time."""
    keeper = change.session.get(Item, copy.merged_into)
    if keeper and keeper.workspace_id == copy.workspace_id:
        replacing.link(change, keeper, copy, "distinct")
        take_out(change, keeper, copy)
    copy.merged_into = None


def take_in(change: ChangeSet, keeper: Item, copy: Item) -> None:
    for count in COUNTS:
        setattr(keeper, count, getattr(keeper, count) + getattr(copy, count))
    cap = change.actor.rules.max_triggers
    for text in filter(None, (copy.problem, copy.source_query)):
        triggers.add(keeper, text, "written", cap=cap, run_id=copy.run_id)
    for hint in copy.triggers:
        triggers.add(
            keeper,
            hint["text"],
            hint["kind"],
            cap=cap,
            run_id=hint["run_id"],
            generated=hint.get("generated", False),
        )


def take_out(change: ChangeSet, keeper: Item, copy: Item) -> None:
    for count in COUNTS:
        left = getattr(keeper, count) - getattr(copy, count)
        setattr(keeper, count, max(left, int(count == "evidence")))
    moved = {fold(triggers.as_trigger(text)) for text in triggers.all_texts(copy)}
    theirs = [hint for hint in keeper.triggers if fold(hint["text"]) in moved]
    keeper.triggers = [hint for hint in keeper.triggers if hint not in theirs]
    change.forget_hints(keeper, theirs)
