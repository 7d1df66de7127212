"""The texts through which a lesson is matched, and those that rule it out."""

from app.core.lessons.models import Lesson, TriggerKind
from app.kit.text import digest, fold, one_line, shorten

MAX_TRIGGER_CHARS = 300


def phrases(lesson: Lesson) -> list[str]:
    extra = [item["text"] for item in lesson.triggers if item["kind"] != "counter"]
    return list(dict.fromkeys(filter(None, [lesson.problem, lesson.source_query, *extra])))


def counter_examples(lesson: Lesson) -> list[str]:
    return [item["text"] for item in lesson.triggers if item["kind"] == "counter"]


def all_texts(lesson: Lesson) -> list[str]:
    return phrases(lesson) + counter_examples(lesson)


def taught(lesson: Lesson) -> int:
    return sum(item["kind"] == "learned" for item in lesson.triggers)


def advice(lesson: Lesson) -> str:
    return " ".join(filter(None, [lesson.wrong_action, lesson.right_action, lesson.tool]))


def as_trigger(query: str) -> str:
    return shorten(one_line(query), MAX_TRIGGER_CHARS)


def add(
    lesson: Lesson, text: str, kind: TriggerKind, *, cap: int, run_id: str | None = None
) -> None:
    """Add a trigger or counter-example, or change its kind. Over the cap, the oldest of its kind goes."""
    text = as_trigger(text)
    id = digest(fold(text))[:12]
    is_own = fold(text) in (fold(lesson.problem), fold(lesson.source_query or ""))
    known = next((item for item in lesson.triggers if item["id"] == id), None)
    if not text or (known and (known["kind"] == "counter") == (kind == "counter")):
        return
    kept = [item for item in lesson.triggers if item is not known]
    if kind == "counter" or not is_own:
        kept.append({"id": id, "text": text, "kind": kind, "run_id": run_id})
    surplus = [item for item in kept if item["kind"] == kind][::-1][cap:]
    lesson.triggers = [item for item in kept if item not in surplus]


def forget_run(lesson: Lesson, run_id: str, *kinds: TriggerKind) -> None:
    lesson.triggers = [
        item for item in lesson.triggers if item["run_id"] != run_id or item["kind"] not in kinds
    ]
