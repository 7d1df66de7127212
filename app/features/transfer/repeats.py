"""Rows that have been imported before. Whatever a person has done with them since must stand."""

from types import SimpleNamespace

import sqlalchemy as sa
from sqlalchemy.orm import Session, aliased

from app.core.knowledge import history, replacing
from app.core.knowledge.models import Change, Event, Item
from app.core.workspaces.actor import Actor
from app.kit.database.engine import Database
from app.kit.messages import say


def edited_since(db: Database, actor: Actor) -> dict[str, str]:
    """The ids of the imported items that have been edited, by the fingerprint that they came with."""
    later = aliased(Event)
    is_touched = sa.exists().where(later.item_id == Item.id, later.change_id != Change.id)
    imports = sa.select(Item.id, Item.fingerprint, Event.after).select_from(Change)
    imports = imports.where(Change.workspace_id == actor.workspace_id, Change.action == "imported")
    created = imports.join(Event).join(Item).where(Event.action == "created")
    with db.read() as session:
        found = session.execute(created.where(Item.status != "deleted", is_touched))
        prints = ((id, now, _fingerprint(first)) for id, now, first in found)
        return {then: id for id, now, then in prints if then != now}


def _fingerprint(version: dict[str, object]) -> str:
    # A version from an older export lacks the newer fields.
    unset = dict.fromkeys([*history.CONTENT, *history.REACH]) | {"kind": "lesson"}
    return history.fingerprint(SimpleNamespace(**unset | version))


def why_not_served(session: Session, twin: Item, fingerprint: str) -> str | None:
    """Whoever imports a row expects the apps to get it."""
    if twin.fingerprint != fingerprint:
        return say("It was imported before, and has been edited since. The edit stands.")
    if twin.status not in replacing.IN_PLAY or replacing.is_replaced(session, twin):
        return say("It is off or has been replaced, and stays so. Open it to use it again.")
    return None
