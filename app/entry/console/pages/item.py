"""One fact, example or lesson: its words, its state and its history."""

from typing import Annotated

from fastapi import Query, Request, Response

from app.core.knowledge import history, repository
from app.core.knowledge.models import Item
from app.core.knowledge.schemas import Edits, ExperienceUpdate, HistoryRequest, RestoreRequest
from app.entry.console import item_forms, notices, origins
from app.entry.console.addresses import go_to
from app.entry.console.forms import Form
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.knowledge import editing, items
from app.features.record import unlearning
from app.features.watching import evidence

router = console_router()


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
        others = [*(x["other_id"] for x in item.review_reasons), *(x["id"] for x in item.links)]
        named = session.scalars(repository.in_workspace(actor).where(Item.id.in_(others))).all()
        origin = origins.of(session, actor, [item])[id]
    return page(
        request,
        "item",
        item=item,
        origin=origin,
        adherence=evidence.adherence(db, actor, id) if item.status == "active" else None,
        current=history.snapshot(item),
        others={other.id: other for other in named},
        history=items.history_of(db, actor, id, wanted),
    )


@router.post("/knowledge/{id}")
def edit(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    item, status = item_forms.stored(db, actor, id), form.typed.get("status")
    # A draft's wording must not reach users because a colleague has approved the item meanwhile.
    is_on_since = item.status == "active" != form.seen.get("status", "active")
    fields = item_forms.edits(request, item, form, is_decision=status == "active" or is_on_since)
    # Approving what is on already changes no field, and is an act all the same.
    edits = ExperienceUpdate.model_validate(
        fields | {"status": status, "kind": form.typed.get("kind")}
    )
    change = editing.update(db, writer, actor, id, edits)
    done = "masked" if edits.masked_in(change.item) else edits.status or "edited"
    return notices.report(request, done, change)


def _version_seen(form: Form) -> int | None:
    return Edits.model_validate({"version": form.typed.get("version")}).version


@router.post("/knowledge/{id}/restore")
def restore(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    wanted = RestoreRequest.model_validate(form.typed | {"version": form.typed.get("to")})
    change = editing.restore(db, writer, actor, id, wanted, _version_seen(form))
    return notices.report(request, "restored", change)


@router.post("/knowledge/{id}/bin")
def move_to_bin(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    note = Edits.model_validate({"note": form.typed.get("note")}).note
    change = editing.delete(db, writer, actor, id, note, _version_seen(form))
    return notices.report(request, "deleted", change)


@router.post("/knowledge/{id}/out-of-bin")
def take_out_of_bin(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    version = items.last_version_outside_bin(db, actor, id)
    change = editing.restore(
        db, writer, actor, id, RestoreRequest(version=version), _version_seen(form)
    )
    return notices.report(request, "restored", change)


@router.post("/knowledge/{id}/purge")
def purge(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str
) -> Response:
    unlearning.purge(db, writer, actor, id, only_from_bin=True)
    return go_to(request, "/knowledge?state=bin", "purged")
