"""Reads lessons, always within the actor's workspace."""

import re
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge import history
from app.core.knowledge.models import IS_PURGED, Item
from app.core.knowledge.schemas import ExperienceFilter
from app.core.workspaces.actor import Actor
from app.kit.errors import NotFound
from app.kit.text import fold, simplified

# Folding has made the full-width marks plain. Those that codes hold, such as "_" and ".", stay.
_SEARCHED_WORD = re.compile(r'[^\s,;:!?()"“”、。「」『』《》【】]+')

# What reports and readable exports may quote: the opposite of `Item.is_private`.
IS_SHARED = Item.for_user.is_(None) & ~Item.confidential


def in_workspace(
    actor: Actor,
    *,
    even_deleted: bool = False,
    even_personal: bool = False,
    even_confidential: bool = False,
) -> sa.Select[Item]:
    """An app's key is served what is for one of its users, but can't list or read it."""
    is_there = ~IS_PURGED if even_deleted else Item.status != "deleted"
    query = sa.select(Item).where(Item.workspace_id == actor.workspace_id, is_there)
    if actor.confined_to and not even_personal:
        query = query.where(Item.for_user.is_(None))
    if actor.confined_to and not even_confidential:
        query = query.where(~Item.confidential)
    if actor.domains:
        query = query.where(Item.domain.is_(None) | Item.domain.in_(actor.domains))
    if actor.confined_to:
        query = query.where(Item.only_for.is_(None) | (Item.only_for == actor.confined_to))
    return query


def for_review(actor: Actor) -> sa.Select[Item]:
    """The queue. What was learned for one user is there only if it is held for an approval."""
    is_remembered = Item.for_user.is_not(None) & Item.reflection_id.is_not(None) & ~Item.reviewed
    queued = in_workspace(actor).filter_by(in_review=True)
    return queued.where(~is_remembered | mentions(Item.review_reasons, '"held"'))


def in_bin(actor: Actor) -> sa.Select[Item]:
    """Deleted lessons. One that was erased or purged has no words left, and is not among them."""
    return (
        sa.select(Item)
        .filter_by(workspace_id=actor.workspace_id, status="deleted")
        .where(~IS_PURGED)
    )


def get(
    session: Session,
    actor: Actor,
    id: str,
    *,
    even_deleted: bool = False,
    even_personal: bool = False,
    field: str = "id",
) -> Item:
    item = session.get(Item, id)
    if (
        item is None
        or item.workspace_id != actor.workspace_id
        or not actor.may_read(item.domain)
        or (actor.confined_to and item.only_for not in (None, actor.confined_to))
        or (actor.confined_to and item.for_user and not even_personal)
        or (actor.confined_to and item.confidential)
        or (item.status == "deleted" and not (even_deleted and item.problem))
    ):
        raise NotFound(
            "This workspace has no such experience.",
            "List them with GET /experiences.",
            field=field,
        )
    return item


def twin_of(session: Session, actor: Actor, item: Item) -> Item | None:
    ours = in_workspace(actor, even_personal=True, even_confidential=True)
    same = ours.filter_by(fingerprint=history.fingerprint(item))
    with session.no_autoflush:
        twins = [x for x in session.scalars(same) if x is not item and x.kind == item.kind]
    return min(twins, key=lambda twin: twin.status != "active", default=None)


def filtered(actor: Actor, wanted: ExperienceFilter, kind: str | None = None) -> sa.Select[Item]:
    equal = {
        "kind": kind or wanted.kind,
        "status": wanted.status,
        "scene": wanted.scene and actor.scene(wanted.scene),
        "domain": wanted.domain,
        "app": wanted.app,
    }
    query = in_workspace(actor).filter_by(**{name: value for name, value in equal.items() if value})
    if wanted.layer:
        general = Item.domain.is_(None)
        query = query.where(general if wanted.layer == "general" else ~general)
    return holding(query, wanted.q)


def holding(query: sa.Select[Item], words: str | None) -> sa.Select[Item]:
    """Of the query's lessons, those that have every one of the words, in either Chinese script."""
    typed = simplified(fold(words or ""))
    for word in _SEARCHED_WORD.findall(typed) or typed.split():
        query = query.where(Item.search_text.contains(word, autoescape=True))
    return query


def mentions(column: Any, text: str) -> sa.ColumnElement[bool]:
    """A rough filter, alike on both databases: the column's JSON contains this text."""
    return sa.cast(column, sa.Text).contains(text, autoescape=True)
