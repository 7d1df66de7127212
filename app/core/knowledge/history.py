"""The versions of an item, and the change that makes new ones."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from sqlalchemy.orm import Session

from app.core.knowledge import triggers
from app.core.knowledge.models import Change, Event, Item, StoredTrigger
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import Workspace
from app.kit.clock import new_id, now
from app.kit.text import digest, fold, simplified

WORDING = ("problem", "wrong_action", "right_action", "tool")
# How it is filed and found.
FILING = ("scene", "domain", "source_query")
CONTENT = (*WORDING, *FILING, "parameters")
# Who is served it, and how.
REACH = ("pinned", "enforced", "only_for", "for_user")
_VERSIONED = (
    *CONTENT,
    *REACH,
    "kind",
    "draft",
    "guards",
    "check",
    "confidence",
    "status",
    "hit_count",
    "evidence",
    "believed",
    "merged_into",
    "reviewed",
    "confidential",
    "in_review",
    "review_reasons",
    "links",
    "verdict",
)
_MEASUREMENT = ("experiment", "tallies", "has_tallies", "verdict", "uneven_reported")
_ADVICE = {"wrong_action", "right_action", "tool", "parameters"}
# What the indexes hold, and what serving keeps of the facts.
_INDEXED = {*CONTENT, *REACH, "kind", "status", "guards", "trigger_ids", "links", "expires_at"}
_INDEXED |= {"said_at", "believed", "confidential", "check"}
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


def snapshot(item: Item) -> dict[str, Any]:
    derived = {
        # Triggers are users' words, which must stay erasable, so a version only names them.
        "trigger_ids": list(map(triggers.versioned_id, item.triggers)),
        "expires_at": item.expires_at and item.expires_at.isoformat(),
        "said_at": item.said_at.isoformat(),
    }
    return {name: getattr(item, name) for name in _VERSIONED} | derived


def _folded(text: str | None) -> str:
    return fold(text or "").rstrip(_TRAILING)


def fingerprint(item: Content) -> str:
    """A digest of the content that ignores spacing, letter case and a closing full stop."""
    wording = [_folded(getattr(item, name)) for name in WORDING]
    parts = [wording, item.scene, item.domain, item.parameters or None]
    # Lessons and corrections that are for all apps keep the fingerprints that they are stored with.
    if item.kind in ("fact", "example") or item.only_for:
        parts += [item.kind, item.only_for]
    return digest(*parts, *filter(None, [item.for_user]))


def wording(item: Item) -> str:
    """A digest of what it says, which a new full stop or capital leaves as it is."""
    return digest([_folded(getattr(item, name)) for name in WORDING], item.parameters or None)


def statement(item: Item) -> tuple[object, ...]:
    """What it says, and to whom."""
    return wording(item), item.domain, *(getattr(item, name) for name in REACH)


def question_key(item: Item) -> str | None:
    return digest(_folded(item.problem).rstrip("?")) if item.kind == "example" else None


def is_worded_as(item: Item, wording: dict[str, str]) -> bool:
    return all(_folded(getattr(item, name)) == _folded(wording.get(name)) for name in WORDING)


def stamp(session: Session, lesson: Item) -> None:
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


@dataclass
class _Before:
    """An item as a change found it, and what its next version is to be called."""

    action: str
    reason: str | None
    # None for a new item.
    fields: dict[str, Any] | None
    measurement: dict[str, Any] = field(default_factory=dict)
    hints: list[StoredTrigger] = field(default_factory=list)


@dataclass
class ChangeSet:
    """A change under way. Name each item with `add` or `edit` before changing it."""

    session: Session
    actor: Actor
    action: str
    reason: str | None = None
    run_id: str | None = None
    # None for routine upkeep, which makes versions but no change that could be undone.
    id: str | None = None
    undoes: str | None = None
    # The advice is only reworded, so its measured effect stands.
    keep_measurement: bool = False
    # Whether any version came of it.
    is_made: bool = False
    _before: dict[Item, _Before] = field(default_factory=dict)

    @property
    def items(self) -> list[Item]:
        return list(self._before)

    @property
    def item(self) -> Item:
        """The one that was named first."""
        return next(iter(self._before))

    def add(self, item: Item, reason: str | None = None) -> None:
        item.id, item.version = item.id or new_id(), 0
        stamp(self.session, item)
        self.session.add(item)
        self._before[item] = _Before("created", reason or self.reason, None)

    def edit(self, item: Item, action: str | None = None, reason: str | None = None) -> Item:
        if item not in self._before:
            self._before[item] = _Before(
                action or self.action,
                reason or self.reason,
                snapshot(item),
                {name: getattr(item, name) for name in _MEASUREMENT},
                list(item.triggers),
            )
        return item

    def forget_hints(self, item: Item, gone: list[StoredTrigger]) -> None:
        """No version is to keep these, since they are another item's words."""
        self._before[item].hints = [x for x in self._before[item].hints if x not in gone]

    def changed(self, item: Item) -> dict[str, Any] | None:
        """The old values of the fields that differ by now. None for a new item."""
        if (old := self._before[item].fields) is None:
            return None
        new = snapshot(item)
        return {name: value for name, value in old.items() if new[name] != value}

    def write(self) -> None:
        for item, found in self._before.items():
            if (before := self.changed(item)) == {}:
                continue
            if before is not None:
                self._follow(item, before, found.measurement)
            self.begin()
            event = note(
                self.session,
                self.actor,
                item,
                found.action,
                found.reason,
                run_id=item.run_id if before is None else self.run_id,
            )
            event.before, event.change_id = before, self.id
            triggers.keep_removed(self.session, event, item, found.hints)

    def _follow(self, item: Item, before: dict[str, Any], measured: dict[str, Any]) -> None:
        if before.keys() & _ADVICE and not self.keep_measurement:
            item.start_experiment()
        if item.experiment > measured["experiment"] and measured["has_tallies"]:
            # So that undoing the change can bring it back.
            before["measurement"] = measured
        if before.keys() & _INDEXED:
            stamp(self.session, item)

    def begin(self) -> None:
        """Store the change itself, unless this goes on with an earlier one."""
        if self.id and not self.is_made and self.session.get(Change, self.id) is None:
            self.session.add(
                Change(
                    id=self.id,
                    workspace_id=self.actor.workspace_id,
                    action=self.action,
                    actor=self.actor.name,
                    by_reviewer=self.actor.can("reviewer") or self.action == "taught",
                    reason=self.reason,
                    run_id=self.run_id,
                    undoes=self.undoes,
                )
            )
        self.is_made = True


def note(
    session: Session,
    actor: Actor,
    item: Item,
    action: str,
    reason: str | None,
    *,
    run_id: str | None = None,
) -> Event:
    """Add a version of the item as it is now."""
    item.version += 1
    item.updated_at = now()
    event = Event(
        item_id=item.id,
        version=item.version,
        action=action,
        actor=actor.name,
        reason=reason,
        run_id=run_id,
        before={},
        after=snapshot(item),
    )
    session.add(event)
    return event
