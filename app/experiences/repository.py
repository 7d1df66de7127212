"""Reads lessons, always within the actor's workspace."""

from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.access.actor import Actor
from app.errors import NotFound
from app.experiences import history
from app.experiences.models import Experience
from app.experiences.schemas import ExperienceFilter
from app.text import fold


def in_workspace(actor: Actor) -> sa.Select[Experience]:
    return sa.select(Experience).where(
        Experience.workspace_id == actor.workspace_id, Experience.status != "deleted"
    )


def get(session: Session, actor: Actor, id: str, *, even_deleted: bool = False) -> Experience:
    lesson = session.get(Experience, id)
    if (
        lesson is None
        or lesson.workspace_id != actor.workspace_id
        or (lesson.status == "deleted" and not even_deleted)
    ):
        raise NotFound(
            "This workspace has no such experience.", "List them with GET /experiences.", field="id"
        )
    return lesson


def twin_of(session: Session, actor: Actor, lesson: Experience) -> Experience | None:
    same = in_workspace(actor).where(Experience.fingerprint == history.fingerprint(lesson))
    with session.no_autoflush:
        twins = [x for x in session.scalars(same) if x is not lesson and x.kind == lesson.kind]
    return min(twins, key=lambda twin: twin.status != "active", default=None)


def filtered(actor: Actor, wanted: ExperienceFilter, kind: str = "lesson") -> sa.Select[Experience]:
    equal = {
        "kind": kind,
        "status": wanted.status,
        "scene": wanted.scene and actor.scene(wanted.scene),
        "domain": wanted.domain,
        "app": wanted.app,
    }
    query = in_workspace(actor).filter_by(**{name: value for name, value in equal.items() if value})
    if wanted.layer:
        general = Experience.domain.is_(None)
        query = query.where(general if wanted.layer == "general" else ~general)
    for word in fold(wanted.q or "").split():
        query = query.where(Experience.search_text.contains(word, autoescape=True))
    return query


def mentions(column: Any, text: str) -> sa.ColumnElement[bool]:
    """A first sieve on a JSON column, the same on both databases."""
    return sa.cast(column, sa.Text).contains(text, autoescape=True)


def opponents(session: Session, lesson: Experience) -> list[Experience]:
    """The active lessons that this one is held for contradicting."""
    others = (
        session.get(Experience, r["other_id"]) for r in lesson.review_reasons if r["other_id"]
    )
    return [
        x for x in others if x and x.workspace_id == lesson.workspace_id and x.status == "active"
    ]
