"""How a new lesson enters the store."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from app.core.knowledge import audience, confidence, gate, history, kinds, triggers
from app.core.knowledge.history import ChangeSet
from app.core.knowledge.kinds import Body
from app.core.knowledge.models import Item, ReviewReason
from app.core.knowledge.schemas import ExperienceCreate, ItemContent
from app.core.workspaces.actor import Actor
from app.kit.clock import now
from app.kit.errors import Invalid
from app.kit.messages import say
from app.kit.redaction import redact


def draft(actor: Actor, fields: ItemContent, body: Body | None = None, **extra: Any) -> Item:
    """An item that is not stored yet. A `body` takes the place of the fields' wording."""
    values: dict[str, Any] = fields.model_dump(include={*history.FILING, "run_id"}) | {
        "body": body or kinds.body_of(fields.kind, dict(fields)),
        "scene": actor.scene(fields.scene),
        "workspace_id": actor.workspace_id,
        "app": actor.name,
        "app_id": actor.app_id,
        "run_label": fields.run_id,
        "pinned": False,
        "enforced": False,
        "confidential": False,
        "said_by": 0,
        "status": "active",
        "triggers": [],
        "links": [],
        "verdict": "undecided",
        "hit_count": 0,
        "evidence": 1,
        "reviewed": actor.can("reviewer"),
        "believed": False,
        "said_at": now(),
        "in_review": False,
        "review_reasons": [],
    }
    item = Item(**values | extra)
    item.domain = actor.domain_to_write(item.domain)
    if not (item.reviewed or actor.can("reviewer")):
        item.update({x: redact(text) for x in history.WORDING if (text := getattr(item, x))})
    initial = actor.rules.default_confidence if fields.confidence is None else fields.confidence
    confidence.anchor(item, initial, now())
    return item


def draft_of(actor: Actor, request: ExperienceCreate) -> Item:
    """A lesson as a caller wrote or imported it, with its status, hints and date."""
    # One that is archived or rejected would keep others from storing the same lesson.
    if request.status in ("archived", "rejected") or request.pinned or request.enforced:
        actor.require("reviewer")
    if request.only_for not in (None, actor.name):
        actor.require("reviewer")
    is_apps_word = request.kind != "lesson" and not actor.can("reviewer")
    is_apps_own = is_apps_word or (request.for_user and not actor.can("reviewer"))
    item = draft(
        actor,
        request,
        status=request.status,
        reviewed=actor.can("reviewer") and request.status == "active",
        guards=request.guards,
        expires_at=request.expires_at,
        needs_hints=request.kind == "lesson",
        believed=actor.can("reviewer") or actor.trusted,
        check=request.check.model_dump() if request.check and request.kind == "lesson" else None,
        pinned=request.pinned,
        enforced=request.enforced,
        only_for=actor.name if is_apps_own else request.only_for,
        for_user=request.for_user,
    )
    audience.require_app(item)
    hints = [(hint.text, hint.kind) for hint in request.triggers]
    hints += [(text, "counter") for text in request.counter_examples]
    cap = actor.rules.max_triggers
    for kind, count in Counter(kind for _, kind in set(hints)).items():
        if count > cap:
            raise Invalid(
                say("A lesson keeps at most {cap} of these.", cap=cap),
                "Send fewer, or raise the rule `max_triggers`.",
                field="counter_examples" if kind == "counter" else "triggers",
            )
    for text, kind in hints:
        triggers.add(item, text, kind, cap=cap, run_id=request.run_id)
    if request.status == "pending" or (is_apps_word and not actor.trusted):
        gate.hold(item, [gate.reason("held")])
    elif _is_too_weak(actor, item):
        item.status = "archived"
    gate.follow_expiry(item, now())
    return item


def _is_too_weak(actor: Actor, item: Item) -> bool:
    is_low = item.confidence < actor.rules.archive_below
    return item.status == "active" and is_low and not item.is_steady


def admit(change: ChangeSet, item: Item, doubts: Sequence[ReviewReason] = ()) -> None:
    """Store a new lesson, held for review if the gate or the caller has a reason."""
    is_open = item.status == "pending" or (item.status == "active" and not item.reviewed)
    if _is_too_weak(change.actor, item):
        item.status = "archived"
    elif is_open and (reasons := [*gate.reasons_to_hold(item, change.actor.rules), *doubts]):
        gate.hold(item, reasons)
    change.add(item)
