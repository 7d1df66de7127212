"""Scenes that the model asked for, which only a reviewer can add."""

import sqlalchemy as sa

from app.core.knowledge import repository
from app.core.knowledge.models import Item
from app.core.workspaces.actor import Actor
from app.features.access import service as access
from app.features.access.schemas import Scene
from app.features.knowledge import editing
from app.kit.database.engine import Database


def listed(db: Database, actor: Actor) -> list[tuple[str | None, int]]:
    """Each name with the number of lessons that asked for it."""
    query = sa.select(Item.proposed_scene, sa.func.count()).where(
        Item.workspace_id == actor.workspace_id,
        Item.proposed_scene > "",
        Item.status != "deleted",
    )
    with db.read() as session:
        return [
            (name, count)
            for name, count in session.execute(query.group_by(Item.proposed_scene).limit(20))
        ]


def decide(db: Database, actor: Actor, name: str, *, accept: bool) -> None:
    slug = access.add_scene(db, actor, Scene(slug=name)).slug if accept else None
    with editing.acting(db, None, actor, "edited") as change:
        proposing = repository.in_workspace(actor).filter_by(proposed_scene=name)
        for lesson in map(change.edit, change.session.scalars(proposing).all()):
            lesson.scene, lesson.proposed_scene = slug or lesson.scene, None
