"""Every change to a lesson goes through here, and leaves an event."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

from sqlalchemy.orm import Session

from app.core.lessons import removed_triggers, triggers
from app.core.lessons.models import Event, Lesson
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import Workspace
from app.kit.clock import new_id, now
from app.kit.text import digest, fold, simplified

WORDING = ("problem", "wrong_action", "right_action", "tool")
CONTENT = (*WORDING, "scene", "domain", "source_query", "parameters")
# Who is served it, and how.
REACH = ("pinned", "only_for", "for_user")
_VERSIONED = (
    *CONTENT,
    *REACH,
    "kind",
    "guards",
    "confidence",
    "status",
    "hit_count",
    "evidence",
    "reviewed",
    "in_review",
    "review_reasons",
    "links",
    "verdict",
)
_MEASUREMENT = ("experiment", "tallies", "has_tallies", "verdict", "uneven_reported")
_ADVICE = {"wrong_action", "right_action", "tool", "parameters"}
# What the indexes hold, and what serving keeps of the facts.
_INDEXED = {*CONTENT, *REACH, "kind", "status", "guards", "trigger_ids", "links", "expires_at"}
_TRAILING = " .。!！"


class Content(Protocol):
    """A lesson, or an exported record of one."""

    @property
    def kind(self) -> str: ...
    @property
    def only_for(self) -> str | None: ...
    @property
    def for_user(self) -> str | None: ...
    @property
    def scene(self) -> str: ...
    @property
    def domain(self) -> str | None: ...
    @property
    def parameters(self) -> dict[str, Any] | None: ...


def snapshot(lesson: Lesson) -> dict[str, Any]:
    derived = {
        # Triggers are users' words, which must stay erasable, so a version only names them.
        "trigger_ids": list(map(triggers.versioned_id, lesson.triggers)),
        "expires_at": lesson.expires_at and lesson.expires_at.isoformat(),
    }
    return {name: getattr(lesson, name) for name in _VERSIONED} | derived


def _folded(text: str | None) -> str:
    return fold(text or "").rstrip(_TRAILING)


def fingerprint(lesson: Content) -> str:
    """A digest of the content that ignores spacing, letter case and a closing full stop."""
    wording = [_folded(getattr(lesson, name)) for name in WORDING]
    parts = [wording, lesson.scene, lesson.domain, lesson.parameters or None]
    # Lessons and corrections that are for all apps keep the fingerprints that they are stored with.
    if lesson.kind in ("fact", "example") or lesson.only_for:
        parts += [lesson.kind, lesson.only_for]
    return digest(*parts, *filter(None, [lesson.for_user]))


def question_key(lesson: Lesson) -> str | None:
    return digest(_folded(lesson.problem).rstrip("?")) if lesson.kind == "example" else None


def is_worded_as(lesson: Lesson, wording: dict[str, str]) -> bool:
    return all(_folded(getattr(lesson, name)) == _folded(wording.get(name)) for name in WORDING)


def stamp(session: Session, lesson: Lesson) -> None:
    """Derive what follows from the lesson's content, and queue it for the index."""
    with session.no_autoflush:
        workspace = session.get_one(Workspace, lesson.workspace_id)
    # The session would otherwise forget the workspace and load it again for each lesson.
    session.info["workspace"] = workspace
    lesson.revision = workspace.revision = workspace.revision + 1
    lesson.fingerprint, lesson.question_key = fingerprint(lesson), question_key(lesson)
    texts = [getattr(lesson, name) for name in (*WORDING, "source_query")]
    texts += [item["text"] for item in lesson.triggers if item["kind"] != "counter"]
    lesson.search_text = simplified(fold(" ".join(filter(None, texts))))


def add(session: Session, actor: Actor, lesson: Lesson, reason: str | None = None) -> None:
    lesson.id = lesson.id or new_id()
    lesson.version = 1
    stamp(session, lesson)
    event = Event(
        lesson_id=lesson.id,
        version=1,
        action="created",
        actor=actor.name,
        reason=reason,
        run_id=lesson.run_id,
        after=snapshot(lesson),
    )
    session.add_all([lesson, event])


@contextmanager
def change(
    session: Session,
    actor: Actor,
    lesson: Lesson,
    action: str,
    reason: str | None = None,
    *,
    run_id: str | None = None,
    keep_measurement: bool = False,
) -> Iterator[None]:
    """Record what the block does to the lesson. The workspace's lock must be held."""
    old, measured = snapshot(lesson), {name: getattr(lesson, name) for name in _MEASUREMENT}
    had = list(lesson.triggers)
    yield
    new = snapshot(lesson)
    if not (before := {name: value for name, value in old.items() if new[name] != value}):
        return
    if before.keys() & _ADVICE and not keep_measurement:
        lesson.start_experiment()
    if lesson.experiment > measured["experiment"] and measured["has_tallies"]:
        # So that undoing the change can bring it back.
        before["measurement"] = measured
    if before.keys() & _INDEXED:
        stamp(session, lesson)
    event = note(session, actor, lesson, action, reason, run_id=run_id, before=before)
    removed_triggers.keep(session, event, lesson, had)


def note(
    session: Session,
    actor: Actor,
    lesson: Lesson,
    action: str,
    reason: str | None,
    *,
    run_id: str | None = None,
    before: dict[str, Any] | None = None,
) -> Event:
    """Add a version. Call it directly for a decision that changes no field."""
    lesson.version += 1
    lesson.updated_at = now()
    event = Event(
        lesson_id=lesson.id,
        version=lesson.version,
        action=action,
        actor=actor.name,
        reason=reason,
        run_id=run_id,
        before=before or {},
        after=snapshot(lesson),
    )
    session.add(event)
    return event
