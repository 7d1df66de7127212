"""How a new lesson enters the store."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from app.core.lessons import audience, confidence, gate, history, kinds, triggers
from app.core.lessons.history import ChangeSet
from app.core.lessons.kinds import Body
from app.core.lessons.models import Item, ReviewReason
from app.core.lessons.schemas import ExperienceCreate, ItemContent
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
    lesson = Item(**values | extra)
    lesson.domain = actor.domain_to_write(lesson.domain)
    if not (lesson.reviewed or actor.can("reviewer")):
        lesson.update({x: redact(text) for x in history.WORDING if (text := getattr(lesson, x))})
    initial = actor.rules.default_confidence if fields.confidence is None else fields.confidence
    confidence.anchor(lesson, initial, now())
    return lesson


def draft_of(actor: Actor, request: ExperienceCreate) -> Item:
    """A lesson as a caller wrote or imported it, with its status, hints and date."""
    # One that is archived or rejected would keep others from storing the same lesson.
    if request.status in ("archived", "rejected") or request.pinned:
        actor.require("reviewer")
    if request.only_for not in (None, actor.name):
        actor.require("reviewer")
    is_apps_word = request.kind != "lesson" and not actor.can("reviewer")
    is_apps_own = is_apps_word or (request.for_user and not actor.can("reviewer"))
    lesson = draft(
        actor,
        request,
        status=request.status,
        reviewed=actor.can("reviewer") and request.status == "active",
        guards=request.guards,
        expires_at=request.expires_at,
        needs_hints=request.kind == "lesson",
        believed=actor.can("reviewer") or actor.trusted,
        pinned=request.pinned and request.kind == "lesson",
        only_for=actor.name if is_apps_own else request.only_for,
        for_user=request.for_user,
    )
    audience.require_app(lesson)
    hints = [(item.text, item.kind) for item in request.triggers]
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
        triggers.add(lesson, text, kind, cap=cap, run_id=request.run_id)
    if request.status == "pending" or (is_apps_word and not actor.trusted):
        gate.hold(lesson, [gate.reason("held")])
    elif _is_too_weak(actor, lesson):
        lesson.status = "archived"
    gate.follow_expiry(lesson, now())
    return lesson


def _is_too_weak(actor: Actor, lesson: Item) -> bool:
    is_low = lesson.confidence < actor.rules.archive_below
    return lesson.status == "active" and is_low and not lesson.is_steady


def admit(change: ChangeSet, lesson: Item, doubts: Sequence[ReviewReason] = ()) -> None:
    """Store a new lesson, held for review if the gate or the caller has a reason."""
    is_open = lesson.status == "pending" or (lesson.status == "active" and not lesson.reviewed)
    if _is_too_weak(change.actor, lesson):
        lesson.status = "archived"
    elif is_open and (reasons := [*gate.reasons_to_hold(lesson, change.actor.rules), *doubts]):
        gate.hold(lesson, reasons)
    change.add(lesson)
