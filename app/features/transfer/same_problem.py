"""Finds imported lessons that stand beside another on the same problem, as an edited row does."""

from collections.abc import Collection, Iterator

import sqlalchemy as sa

from app.core.lessons.models import Item
from app.core.workspaces.actor import Actor
from app.kit.database.engine import Database
from app.kit.messages import say


def warnings(db: Database, actor: Actor, imported: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each such lesson's id, with what to tell the importer."""
    for id, other_id in _pairs(db, actor, imported):
        yield (
            id,
            say(
                "Lesson {id} has the same problem, and stays active. "
                "If this row replaces it, archive that one.",
                id=other_id,
            ),
        )


def _pairs(db: Database, actor: Actor, imported: Collection[str]) -> list[tuple[str, str]]:
    """Each with the lesson before it. No index holds the problems, so it is asked once a file."""
    if not imported:
        return []
    active = sa.select(Item).filter_by(
        workspace_id=actor.workspace_id, kind="lesson", status="active"
    )
    problem = Item.body["problem"].as_string()
    new_problems = active.with_only_columns(problem).where(Item.id >= min(imported))
    before = sa.func.lag(Item.id).over(partition_by=[problem, Item.domain], order_by=Item.id)
    pairs = active.with_only_columns(Item.id, before).where(problem.in_(new_problems))
    with db.read() as session:
        rows = session.execute(pairs)
        return sorted((id, other_id) for id, other_id in rows if other_id and id in imported)
