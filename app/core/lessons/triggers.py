"""The texts through which a lesson is matched, and those that rule it out."""

from app.core.lessons.models import Item, StoredTrigger, TriggerKind
from app.kit import personal
from app.kit.text import digest, fold, one_line, shorten
from app.kit.words import says_something

MAX_TRIGGER_CHARS = 300


def phrases(lesson: Item) -> list[str]:
    extra = [item["text"] for item in lesson.triggers if item["kind"] != "counter"]
    return list(dict.fromkeys(filter(None, [lesson.problem, lesson.source_query, *extra])))


def counter_examples(lesson: Item) -> list[str]:
    return [item["text"] for item in lesson.triggers if item["kind"] == "counter"]


def all_texts(lesson: Item) -> list[str]:
    """Those that are embedded."""
    return [*phrases(lesson), *counter_examples(lesson), lesson.right_action]


def taught(lesson: Item) -> int:
    return sum(item["kind"] == "learned" for item in lesson.triggers)


def as_trigger(query: str) -> str:
    return shorten(one_line(query), MAX_TRIGGER_CHARS)


def id_of(text: str) -> str:
    return digest(fold(as_trigger(text)))[:12]


def versioned_id(trigger: StoredTrigger) -> str:
    """What a version of its lesson calls it."""
    return f"{trigger['kind']}:{trigger['id']}"


def add(
    lesson: Item,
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
    is_own = fold(text) in (fold(lesson.problem), fold(lesson.source_query or ""))
    known = next((item for item in lesson.triggers if item["id"] == id), None)
    if not text or (generated and (known or is_own)):
        return
    agrees = known and (known["kind"] == "counter") == (kind == "counter")
    if known and agrees and not known.get("generated"):
        return
    kept = [item for item in lesson.triggers if item is not known]
    if kind == "counter" or not is_own:
        kept.append({"id": id, "text": text, "kind": kind, "run_id": run_id})
    if generated:
        kept[-1]["generated"] = True
    newest_first = [item for item in reversed(kept) if item["kind"] == kind]
    surplus = sorted(newest_first, key=lambda item: item.get("generated", False))[cap:]
    lesson.triggers = [item for item in kept if item not in surplus]


def learn(lesson: Item, query: str, kind: TriggerKind, *, cap: int, run_id: str | None) -> None:
    """Add a run's query, without names and codes, unless it is a mere "yes" or a number."""
    if says_something(query := personal.masked(query)):
        add(lesson, query, kind, cap=cap, run_id=run_id)


def outdate_hints(lesson: Item) -> None:
    """The problem has changed, so a model is to write its example questions again."""
    lesson.triggers = [t for t in lesson.triggers if t["run_id"] or not t.get("generated")]
    lesson.needs_hints = lesson.kind == "lesson"


def forget_run(lesson: Item, run_id: str, *kinds: TriggerKind) -> None:
    lesson.triggers = [
        item for item in lesson.triggers if item["run_id"] != run_id or item["kind"] not in kinds
    ]
