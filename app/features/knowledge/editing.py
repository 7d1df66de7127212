"""What a reviewer does to a stored item: edit it, decide on it, or bring back a version."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from app.core.knowledge import (
    audience,
    changes,
    confidence,
    gate,
    history,
    kinds,
    links,
    replacing,
    repository,
    triggers,
)
from app.core.knowledge.history import ChangeSet
from app.core.knowledge.models import Event, Item
from app.core.knowledge.schemas import (
    FIELDS_OF,
    Edits,
    ExperienceUpdate,
    RestoreRequest,
    ReviewDecision,
    TriggerCreate,
)
from app.core.record import cases
from app.core.workspaces.actor import Actor
from app.features.knowledge import merging
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Conflict, Invalid, NotFound
from app.kit.messages import say
from app.kit.text import one_line
from app.search.writer import IndexWriter

_ACTS = {"active": "approved", "pending": "held", "archived": "archived", "rejected": "rejected"}
# What it tells the agent. The tool and its parameters are part of the advice.
_WORDING = (*history.WORDING, "parameters")


@contextmanager
def acting(
    db: Database,
    writer: IndexWriter | None,
    actor: Actor,
    action: str,
    note: str | None = None,
    *,
    id: str | None = None,
) -> Iterator[ChangeSet]:
    """One change by a reviewer, in a transaction of its own. It then waits for the index."""
    actor.require("reviewer")
    with (
        db.write(actor.workspace_id) as session,
        changes.apply(session, actor, action, note, id=id) as change,
    ):
        yield change
        for item in change.items:
            gate.follow_expiry(item, now())
    if writer:
        writer.wait_for(actor.workspace_id, [item.id for item in change.items])


def open_item(
    change: ChangeSet, id: str, seen: int | None = None, *, even_deleted: bool = False
) -> Item:
    item = repository.get(change.session, change.actor, id, even_deleted=even_deleted)
    changes.require_unchanged(change.session, item, seen)
    return change.edit(item)


def restate(item: Item) -> None:
    """The reviewer says it now."""
    item.said_at, item.believed = now(), True


def _in_common_fields(item: Item, values: Mapping[str, Any]) -> dict[str, Any]:
    own, values = FIELDS_OF.get(item.kind, {}), dict(values)
    for name, common in own.items():
        edited = (values[x] for x in common if values.get(x) not in (None, getattr(item, x)))
        if value := values.pop(name, None) or next(edited, None):
            values |= dict.fromkeys(common, one_line(value) if item.kind == "fact" else value)
    foreign = {*kinds.COMMON_FIELDS, "text", "question", "answer"} - kinds.as_common(
        item.body
    ).keys()
    foreign |= {"check"} if item.kind != "lesson" else set()
    foreign |= {"pinned", "enforced"} if item.kind == "correction" else set()
    if wrong := [name for name in foreign if values.get(name)]:
        raise Invalid("This kind has no such field.", "Check it against /docs.", field=min(wrong))
    return values


def set_fields(change: ChangeSet, item: Item, values: Mapping[str, Any]) -> None:
    values = _in_common_fields(item, values)
    if "scene" in values:
        values["scene"] = change.actor.scene(values["scene"])
    values = {name: value for name, value in values.items() if getattr(item, name) != value}
    if "scene" in values:
        item.proposed_scene = None
    if "problem" in values:
        triggers.outdate_hints(item)
    # The half-life goes with the layer, so a move must not apply the new one to the past.
    if values.keys() & {"confidence", "domain", "pinned", "enforced"}:
        confidence.anchor(item, values.get("confidence", item.confidence), now())
    cases.follow_answer(change.session, item, values.get("right_action", item.right_action))
    said = history.statement(item)
    item.update(values)
    if history.statement(item) != said:
        restate(item)
    audience.require_app(item)
    if values and item.status == "active":
        item.reviewed = True
        gate.settle(item, "active")
    if values.keys() & {*history.CONTENT, *audience.FIELDS}:
        twin = repository.twin_of(change.session, change.actor, item)
        if twin and twin.status == "active":
            raise Conflict(
                say("Experience {id} says exactly that already.", id=twin.id),
                "Edit that one, or delete this one.",
                field="right_action",
            )


def apply_edits(change: ChangeSet, id: str, edits: Edits) -> Item:
    change.keep_measurement = edits.keep_measurement
    set_fields(change, item := open_item(change, id, edits.version), edits.changes())
    return item


def turn_on(change: ChangeSet, item: Item) -> None:
    """Approve it, but none of its replacements."""
    if item.has_expired(now()):
        item.expires_at = None
    if item.merged_into:
        merging.undo(change, item)
    if item.status != "active" or not item.believed:
        restate(item)
    if item.status != "active" or not item.reviewed or item.in_review:
        item.reviewed, rules = True, change.actor.rules
        if item.verdict == "harms":
            item.start_experiment()
        # Below the threshold, the next decay would archive it again.
        is_fit = item.confidence >= rules.archive_below
        confidence.anchor(item, item.confidence if is_fit else rules.default_confidence, now())
    item.confidential = False
    gate.settle(item, "active")


def set_status(change: ChangeSet, item: Item, status: str) -> None:
    if status == "active":
        turn_on(change, item)
        replacing.confirm(change, item)
    elif status != "pending":
        gate.settle(item, status)
    elif item.status != "pending":
        gate.hold(item, [gate.reason("held")])


def update(
    db: Database, writer: IndexWriter, actor: Actor, id: str, request: ExperienceUpdate
) -> ChangeSet:
    action = "edited" if request.changes() else _ACTS.get(request.status or "", "edited")
    with acting(db, writer, actor, action, request.note) as change:
        apply_update(change, id, request)
    return change


def apply_update(change: ChangeSet, id: str, request: ExperienceUpdate) -> Item:
    item = open_item(change, id, request.version)
    if request.kind and item.kind != request.kind:
        _make_example(change, item)
    apply_edits(change, id, request)
    if request.status:
        set_status(change, item, request.status)
    elif (
        item.status == "active"
        and item.confidence < change.actor.rules.archive_below
        and request.confidence is not None
        and not item.is_steady
    ):
        gate.settle(item, "archived")
    return item


def _make_example(change: ChangeSet, item: Item) -> None:
    if item.kind != "correction":
        raise Invalid("Only a correction can become an example.", "Write a new one.", field="kind")
    item.body, item.only_for = kinds.Example(item.problem, item.right_action), item.app
    restate(item)
    set_status(change, item, "active")


def review(
    db: Database, writer: IndexWriter, actor: Actor, id: str, request: ReviewDecision
) -> ChangeSet:
    with acting(db, writer, actor, _ACTS[request.status], request.note) as change:
        decide(change, id, request)
    return change


def decide(change: ChangeSet, id: str, request: ReviewDecision) -> None:
    opponents = replacing.undecided(change.session, open_item(change, id, request.version))
    item = apply_edits(change, id, request)
    for other in opponents if request.keep_both and request.status == "active" else ():
        replacing.link(change, item, other, "distinct")
    set_status(change, item, request.status)


def delete(
    db: Database,
    writer: IndexWriter,
    actor: Actor,
    id: str,
    note: str | None = None,
    seen: int | None = None,
) -> ChangeSet:
    with acting(db, writer, actor, "deleted", note) as change:
        gate.settle(open_item(change, id, seen), "deleted")
    return change


def add_trigger(
    db: Database, writer: IndexWriter, actor: Actor, id: str, request: TriggerCreate
) -> ChangeSet:
    with acting(db, writer, actor, "trigger") as change:
        cap = actor.rules.max_triggers
        triggers.add(open_item(change, id), request.text, request.kind, cap=cap)
    return change


def remove_trigger(
    db: Database, writer: IndexWriter, actor: Actor, id: str, trigger_id: str
) -> None:
    with acting(db, writer, actor, "trigger") as change:
        item = open_item(change, id)
        kept = [hint for hint in item.triggers if hint["id"] != trigger_id]
        if kept == item.triggers:
            raise NotFound(
                "It has no such trigger.", "Take an id from its `triggers`.", field="trigger_id"
            )
        item.triggers = kept


def restore(
    db: Database,
    writer: IndexWriter,
    actor: Actor,
    id: str,
    request: RestoreRequest,
    seen: int | None = None,
) -> ChangeSet:
    """An edit that takes its values from an earlier version."""
    note = request.note or say("Version {number}", number=request.version)
    with acting(db, writer, actor, "restored", note) as change:
        item = open_item(change, id, seen, even_deleted=True)
        if (event := change.session.get(Event, (id, request.version))) is None:
            raise NotFound(
                "There is no such version.", "Pick one from the history.", field="version"
            )
        if (then := event.after)["status"] == "deleted":
            raise Invalid("That version is the deletion.", "Pick an earlier one.", field="version")
        whole: tuple[str, ...] = (*_WORDING, *history.CONTENT, "guards", "check", "confidence")
        whole += tuple(then.keys() & history.REACH)
        lacking = kinds.COMMON_FIELDS - kinds.as_common(item.body).keys()
        names = (x for x in (_WORDING if request.wording_only else whole) if x not in lacking)
        set_fields(change, item, {name: then.get(name) for name in names})
        if not request.wording_only:
            _restore_status(change, item, then)
            _restore_triggers(change, item, then)
    return change


def _restore_status(change: ChangeSet, item: Item, then: Mapping[str, Any]) -> None:
    status, reasons = then["status"], then.get("review_reasons", [])
    item.expires_at = datetime.fromisoformat(date) if (date := then.get("expires_at")) else None
    item.confidential |= bool(then.get("confidential"))
    if status == "active" and item.has_expired(now()):
        # Approving it would remove the date.
        status, reasons = "pending", [gate.reason("expired")]
    if status == "pending" and reasons:
        gate.hold(item, reasons)
    # Links that it did not have then, or that nobody had confirmed.
    settled = {x["id"] for x in then.get("links", ()) if not x["learned"]}
    since = [x for x in replacing.linked(change.session, item) if x.id not in settled]
    replaced = [x for x in since if links.between(item, x) == "supersedes"]
    if status == "active" and any(x not in replaced and x.status == "active" for x in since):
        restate(item)
    set_status(change, item, status)
    for older in replaced:
        # It is on again. While the two contradict, only one is served, and Review asks which.
        replacing.link(change, item, older, "supersedes", learned=True, is_judged=False)
        if older.status == "rejected":
            gate.settle(older, "active")


def _restore_triggers(change: ChangeSet, item: Item, then: Mapping[str, Any]) -> None:
    has = list(map(triggers.versioned_id, item.triggers))
    had = then.get("trigger_ids", has)
    item.triggers = triggers.as_of(change.session, item, had)
    if not change.changed(item) and set(had) - set(has):
        raise Conflict(
            "That version differs only by example questions whose words are no longer kept.",
            "Add them again by hand.",
            field="version",
        )
