"""Between an item of knowledge and the form that edits it."""

from collections.abc import Mapping
from datetime import time, tzinfo
from typing import Any, Literal

from fastapi import Request

from app.core.knowledge import audience, replacing, repository
from app.core.knowledge.models import Item
from app.core.knowledge.replies import ExperienceOut
from app.core.knowledge.schemas import FIELDS_OF
from app.core.workspaces.actor import Actor
from app.entry.console import zones
from app.entry.console.forms import Submission, Values, as_shown
from app.features.api.dependencies import part
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Invalid
from app.kit.inputs import is_blank, join_names
from app.kit.text import as_text

_OF_A_LESSON = ("problem", "wrong_action", "right_action", "source_query", "scene", "tool")
_REQUIRED = ("text", "question", "answer", "problem", "right_action")
# Stands in the form for a user's id, which the store does not keep.
_HIDDEN = "•" * 8


def values_of(item: Item, zone: tzinfo) -> Values:
    names = (*FIELDS_OF.get(item.kind, _OF_A_LESSON), "domain", "only_for", "status")
    return {name: as_shown(getattr(item, name)) for name in names} | {
        "expires_at": as_shown(item.expires_at and item.expires_at.astimezone(zone).date()),
        "confidence": f"{item.confidence:.2f}",
        "parameters": as_text(item.parameters or None),
        "guards": join_names(item.guards),
        "pinned": item.pinned,
        "for_user": _HIDDEN if item.for_user else "",
    }


def with_deadline(request: Request, fields: Mapping[str, Any]) -> dict[str, Any]:
    """A date is the end of that day, where the reader is."""
    if "expires_at" not in fields:
        return dict(fields)
    end = zones.on_day(fields["expires_at"], time(23, 59, 59), zones.zone_of(request), "expires_at")
    return {**fields, "expires_at": end}


def stored(db: Database, actor: Actor, id: str) -> Item:
    with db.read() as session:
        return repository.get(session, actor, id, even_deleted=True)


def replacement_of(request: Request, shown: Item | ExperienceOut) -> Literal["all", "some"] | None:
    """For how many of its audience an item that is on gives way to another."""
    if shown.status != "active" or not shown.links:
        return None
    with part(request, Database).read() as session:
        item = session.get_one(Item, shown.id)
        newer = replacing.linked(session, item, ["superseded_by"])
    newer = [x for x in newer if x.status == "active" and not x.has_expired(now())]
    if any(audience.covers(x, item) for x in newer):
        return "all"
    return "some" if newer else None


def _turns_off(form: Submission) -> bool:
    return form.typed.get("decision", form.typed.get("status")) in (
        "reject",
        "rejected",
        "archived",
    )


def edits(request: Request, item: Item, form: Submission, *, is_decision: bool) -> dict[str, Any]:
    """The fields of an `Edits`. Approving or refusing holds only for the version that was seen."""
    changes = form.changes_to(values_of(item, zones.zone_of(request)))
    # The service takes a blank for "as it is", but here it has been typed over the words.
    emptied = [name for name in _REQUIRED if name in changes and is_blank(changes[name])]
    if emptied and not _turns_off(form):
        raise Invalid("It is missing or empty.", "Give it a value.", field=emptied[0])
    if _HIDDEN[0] in changes.get("for_user", ""):
        raise Invalid(
            "The dots stand for an id that is not kept.",
            "Remove them all, and type the whole id.",
            field="for_user",
        )
    about = {name: form.typed.get(name) for name in ("note", "keep_measurement")}
    version = form.typed.get("version") if is_decision else item.version
    return with_deadline(request, changes) | about | {"version": version}
