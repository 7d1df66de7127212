"""Says what a change did to which items, and offers to undo it.

The redirect's address carries only ids, so no item's words are stored or logged for it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from fastapi import Request, Response

from app.core.knowledge import audience, history, links, replacing
from app.core.knowledge.history import ChangeSet
from app.core.knowledge.models import IS_PURGED, Change, Event, Item
from app.core.workspaces.actor import Actor
from app.entry.console import addresses, labels
from app.features.knowledge import related
from app.kit.database.engine import Database
from app.search.searcher import Searcher

MAX_NAMED = 50
MAX_CANDIDATES = 6
SEARCH_WIDTH = 24
# A corrected answer has an Undo of its own, except on Home.
_WITHOUT_UNDO = ("undone", "taught")


@dataclass(frozen=True)
class Notice:
    text: str
    items: Sequence[Item] = ()
    # For the Undo button.
    change_id: str | None = None
    # Each item that was left as it is, with the reason. It is None if it is gone.
    missed: Sequence[tuple[Item | None, str]] = ()
    # What the first item, just saved, would replace.
    candidates: Sequence[related.Candidate] = ()
    # Whether the first item says something else now.
    is_reworded: bool = False
    # What it had turned off, and no longer stands in for.
    left_off: Sequence[Item] = ()


def pairs(text: str) -> dict[str, str]:
    """Reads `id.value,id.value`."""
    return dict(item.partition(".")[::2] for item in text.split(",")[:MAX_NAMED] if item)


def report(
    request: Request,
    done: str,
    change: ChangeSet | str | None,
    *,
    to: str = "",
    at: str = "",
    missed: Mapping[str, str] | None = None,
) -> Response:
    """Go back to the form's page, or `to` another, with a notice about this change."""
    if isinstance(change, ChangeSet):
        change = change.id if change.is_made else None
    if done in ("edited", "restored") and not change:
        done = "none_done"
    address = addresses.with_query(
        to or request.state.form.envelope.shown_on,
        change=change or "",
        missed=",".join(f"{id}.{why}" for id, why in (missed or {}).items()),
    )
    return addresses.go_to(request, address, done, at=at)


def read(
    db: Database, searcher: Searcher, actor: Actor, params: Mapping[str, str]
) -> Notice | None:
    if (done := params.get("done", "")) not in labels.NOTICES:
        return None
    missed, id = pairs(params.get("missed", "")), params.get("change", "")
    ours = sa.select(Item).filter_by(workspace_id=actor.workspace_id).where(~IS_PURGED)
    touched = ours.join(Event).where(Event.change_id == id).order_by(Event.created_at)
    with db.read() as session:
        items = list(dict.fromkeys(session.scalars(touched.limit(MAX_NAMED))))
        left = {x.id: x for x in session.scalars(ours.where(Item.id.in_(missed)))}
        change = session.get(Change, id) if items else None
        first = sa.select(Event.before).filter_by(change_id=id).order_by(Event.created_at)
        edited = set((session.scalar(first.limit(1)) if items else None) or ())
        is_narrowed = not edited.isdisjoint({*audience.FIELDS, "expires_at"})
        left_off = replacing.left_without(session, items[0]) if is_narrowed else []
    is_saved = done in labels.SAVED and items and items[0].stated_in == id
    without_undo = () if done in labels.ANSWERED else _WITHOUT_UNDO
    return Notice(
        labels.NOTICES[done],
        items,
        change.id if change and not (change.is_undone or change.action in without_undo) else None,
        [(left.get(id), labels.MISSED[why]) for id, why in missed.items() if why in labels.MISSED],
        _would_replace(searcher, actor, items[0]) if is_saved else (),
        not edited.isdisjoint(history.WORDING),
        left_off,
    )


def _would_replace(searcher: Searcher, actor: Actor, item: Item) -> list[related.Candidate]:
    """The person sees them at once, whether or not a model will look too."""

    def is_open(near: related.Candidate) -> bool:
        if not links.is_current(item, near.item):
            return near.is_likely
        return item.in_review and links.between(item, near.item) in replacing.CONTRADICTING

    if item.status != "active":
        return []
    found = related.candidates(searcher, actor, item, SEARCH_WIDTH).found
    return [x for x in found if x.item.status == "active" and is_open(x)][:MAX_CANDIDATES]
