"""The texts through which a lesson is matched, and those that rule it out.

A lesson here is an Experience, or a row with its columns.
"""

from typing import Any, Literal

from app.experiences.models import Experience
from app.text import digest, fold, one_line, shorten

# "written" by reflection or a reviewer, "learned" from feedback, or a "counter"-example.
Kind = Literal["written", "learned", "counter"]
MAX_TRIGGER_CHARS = 300

SERVED_COLUMNS = [
    Experience.__table__.c[name]
    for name in """id workspace_id kind status scene domain problem wrong_action right_action
    source_query tool parameters triggers confidence hit_count app links experiment verdict
    created_at updated_at""".split()  # noqa: SIM905
]


def phrases(lesson: Any) -> list[str]:
    extra = [item["text"] for item in lesson.triggers if item["kind"] != "counter"]
    return list(dict.fromkeys(filter(None, [lesson.problem, lesson.source_query, *extra])))


def counter_examples(lesson: Any) -> list[str]:
    return [item["text"] for item in lesson.triggers if item["kind"] == "counter"]


def all_texts(lesson: Any) -> list[str]:
    return phrases(lesson) + counter_examples(lesson)


def taught(lesson: Any) -> int:
    return sum(item["kind"] == "learned" for item in lesson.triggers)


def advice(lesson: Any) -> str:
    return " ".join(filter(None, [lesson.wrong_action, lesson.right_action, lesson.tool]))


def as_trigger(query: str) -> str:
    return shorten(one_line(query), MAX_TRIGGER_CHARS)


def add(lesson: Experience, text: str, kind: Kind, *, cap: int, run_id: str | None = None) -> None:
    """The latest verdict on a text stands. Over the cap, the oldest of its kind makes room."""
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


def forget_run(lesson: Experience, run_id: str, *kinds: Kind) -> None:
    lesson.triggers = [
        item for item in lesson.triggers if item["run_id"] != run_id or item["kind"] not in kinds
    ]
