"""What people and the model did to the knowledge, each with Undo."""

from typing import Annotated

import sqlalchemy as sa
from fastapi import Query, Request, Response

from app.core.knowledge.models import Item
from app.entry.console import notices
from app.entry.console.forms import Form
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.changes import listing, undoing
from app.features.changes.endpoints import UndoRequest
from app.features.changes.listing import ChangeFilter

router = console_router()


@router.get("/knowledge/changes")
def changes(
    request: Request, db: DatabaseDep, actor: Reviewer, wanted: Annotated[ChangeFilter, Query()]
) -> Response:
    wanted.limit = 20
    found = listing.page_of(db, actor, wanted)
    ids = {item.experience_id for change in found.items for item in change.items}
    with db.read() as session:
        items = {x.id: x for x in session.scalars(sa.select(Item).where(Item.id.in_(ids)))}
    return page(request, "changes", changes=found, items=items, wanted=wanted)


@router.post("/changes/{id}/undo")
def undo(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    note = UndoRequest.model_validate(form.typed).note
    change = undoing.undo(db, writer, actor, id, note, with_approvals=True)
    return notices.report(request, "undone", change, at=f"card-{change.item.id}")
