from typing import Annotated

from fastapi import Query
from pydantic import Field

from app.core.knowledge.schemas import Note
from app.features.api.dependencies import DatabaseDep, WriterDep
from app.features.api.routing import Reviewer, api_router
from app.features.changes import listing, undoing
from app.features.changes.listing import ChangeFilter, ChangeOut
from app.kit.inputs import Input, example
from app.kit.paging import Page

router = api_router("Experiences")


class UndoRequest(Input):
    model_config = example(note="It was the wrong file")

    note: Note | None = Field(None, description="Why.")


@router.get("/changes")
def list_changes(
    db: DatabaseDep, actor: Reviewer, wanted: Annotated[ChangeFilter, Query()]
) -> Page[ChangeOut]:
    """Every edit, approval, replacement, import and thing learned, newest first."""
    return listing.page_of(db, actor, wanted)


@router.post("/changes/{id}/undo")
def undo_change(
    db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, body: UndoRequest | None = None
) -> ChangeOut:
    """Take it back, all of it. It gets 409, naming the item, if someone has changed one since."""
    undo = undoing.undo(db, writer, actor, id, body.note if body else None)
    return listing.one(db, actor, str(undo.id))
