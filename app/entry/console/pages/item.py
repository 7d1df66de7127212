"""One fact, example or lesson: its words, its state and its history."""

from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import TypeAdapter

from app.core.lessons import history, repository
from app.core.lessons.models import Lesson
from app.core.lessons.schemas import (
    Edits,
    ExperienceUpdate,
    HistoryRequest,
    RestoreRequest,
    Version,
)
from app.entry.console import item_forms, notices, origins
from app.entry.console.addresses import go_to
from app.entry.console.forms import Form
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.curation import editing, reading, restoring
from app.features.retention import purging

router = console_router()

_ACTS = TypeAdapter(dict[str, Version])


@router.get("/knowledge/{id}")
def item_page(
    request: Request,
    db: DatabaseDep,
    actor: Reviewer,
    id: str,
    wanted: Annotated[HistoryRequest, Query()],
) -> Response:
    # Feedback comes with every conversation, and would bury the edits.
    wanted.limit, wanted.feedback = 10, request.query_params.get("feedback") == "true"
    with db.read() as session:
        item = repository.get(session, actor, id, even_deleted=True)
        others = [x["other_id"] for x in item.review_reasons]
        named = session.scalars(repository.in_workspace(actor).where(Lesson.id.in_(others))).all()
        origin = origins.of(session, actor, [item])[id]
    return page(
        request,
        "item",
        item=item,
        origin=origin,
        current=history.snapshot(item),
        others={other.id: other for other in named},
        history=reading.history_of(db, actor, id, wanted),
    )


@router.post("/knowledge/{id}")
def edit(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    item, status = item_forms.stored(db, actor, id), form.typed.get("status")
    fields = item_forms.edits(request, item, form, is_decision=status == "active")
    # Approving what is on already changes no field, and is an act all the same.
    edits = ExperienceUpdate.model_validate(
        fields | {"status": status, "kind": form.typed.get("kind")}
    )
    is_masked = edits.masked_in(editing.update(db, writer, actor, id, edits))
    return notices.report(request, "masked" if is_masked else edits.status or "edited", [id])


@router.post("/undo")
def undo(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, form: Form
) -> Response:
    acts = _ACTS.validate_python(notices.pairs(str(form.typed.get("acts", ""))))
    restoring.undo(db, writer, actor, acts)
    return notices.report(request, "undone", list(acts), at=f"card-{next(iter(acts), '')}")


def _version_seen(form: Form) -> int | None:
    return Edits.model_validate({"version": form.typed.get("version")}).version


@router.post("/knowledge/{id}/restore")
def restore(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    wanted = RestoreRequest.model_validate(form.typed | {"version": form.typed.get("to")})
    restoring.restore(db, writer, actor, id, wanted, _version_seen(form))
    return notices.report(request, "restored", [id])


@router.post("/knowledge/{id}/bin")
def move_to_bin(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    note = Edits.model_validate({"note": form.typed.get("note")}).note
    editing.delete(db, writer, actor, id, note, _version_seen(form))
    return notices.report(request, "deleted", [id])


@router.post("/knowledge/{id}/out-of-bin")
def take_out_of_bin(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    version = reading.last_version_outside_bin(db, actor, id)
    restoring.restore(db, writer, actor, id, RestoreRequest(version=version), _version_seen(form))
    return notices.report(request, "restored", [id])


@router.post("/knowledge/{id}/purge")
def purge(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str
) -> Response:
    purging.purge(db, writer, actor, id, only_from_bin=True)
    return go_to(request, "/knowledge?state=bin", "purged")
