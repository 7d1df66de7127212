from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response

from app.core.knowledge import replacing
from app.core.knowledge.models import Change, Item
from app.core.knowledge.schemas import Edits, Note, ReviewDecision
from app.entry.console import item_forms, notices, origins
from app.entry.console.addresses import go_to, with_query
from app.entry.console.forms import Form
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.changes import undoing
from app.features.evaluation import trials
from app.features.knowledge import decay, editing, linking, look_alikes, scene_proposals
from app.features.knowledge.items import waiting
from app.kit.database.engine import Database
from app.kit.errors import Conflict, NotFound
from app.kit.inputs import Input, Name, Names
from app.kit.paging import PageRequest

router = console_router()

_DONE = {"approve": "active", "reject": "rejected"}


class Bulk(Input):
    decision: Literal["approve", "reject"]
    # Each as `id.version`.
    ids: Names | None = None
    note: Note | None = None


class SceneChoice(Input):
    name: Name
    accept: bool


@router.get("/review")
def queue(
    request: Request, db: DatabaseDep, actor: Reviewer, wanted: Annotated[PageRequest, Query()]
) -> Response:
    wanted.limit = 20
    # So that no card says that an item is given whose last day has just passed.
    decay.hold_expired(db, actor.workspace_id)
    with db.read() as session:
        items, cursor = waiting(session, actor, wanted)
        if wanted.cursor and not items:
            # This page has been cleared, but the first may not be.
            return go_to(request, with_query("/review", **{**request.query_params, "cursor": ""}))
        beside: dict[str, Any] = {
            "opponents": {x.id: replacing.undecided(session, x) for x in items},
            "origins": origins.of(session, actor, items),
            "trials": trials.latest(session, items),
        }
    return page(
        request,
        "review",
        items=items,
        cursor=cursor,
        groups=look_alikes.listed(db, actor),
        scenes=scene_proposals.listed(db, actor),
        **beside,
    )


@router.post("/review")
def decide_on_ticked(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, form: Form
) -> Response:
    bulk, missed = Bulk.model_validate(form.typed), {}
    action = "approved" if bulk.decision == "approve" else "rejected"
    with editing.acting(db, writer, actor, action, bulk.note) as change:
        for id, version in notices.pairs(",".join(bulk.ids or ())).items():
            try:
                wanted = {"decision": bulk.decision, "version": version}
                editing.decide(change, id, ReviewDecision.model_validate(wanted))
            except (NotFound, Conflict) as problem:
                missed[id] = "gone" if isinstance(problem, NotFound) else "changed"
    notice = _DONE[bulk.decision] if change.items else "none_done" if missed else "nothing"
    return notices.report(request, notice, change, missed=missed)


@router.post("/review/scenes")
def decide_on_scene(request: Request, db: DatabaseDep, actor: Reviewer, form: Form) -> Response:
    choice = SceneChoice.model_validate(form.typed)
    scene_proposals.decide(db, actor, choice.name, accept=choice.accept)
    return go_to(request, "/review", "scene_added" if choice.accept else "dismissed")


@router.post("/review/look-alikes/{id}")
def decide_on_group(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    choice = form.typed.get("choice")
    decision = look_alikes.GroupDecision.model_validate(
        {
            "decision": "keep" if choice == "keep" else "merge",
            "ids": form.typed.get("ids", []) if choice == "ticked" else None,
        }
    )
    change = look_alikes.decide(db, writer, actor, id, decision)
    return notices.report(request, "kept" if choice == "keep" else "merged", change)


@router.post("/review/{id}")
def decide(
    request: Request,
    db: DatabaseDep,
    writer: WriterDep,
    actor: Reviewer,
    id: str,
    form: Form,
    next: str = "",
) -> Response:
    """`next` is the lesson below it in the queue, where the page opens again."""
    choice, at = form.typed.get("decision"), f"card-{next}"
    item = item_forms.stored(db, actor, id)
    fields = item_forms.edits(request, item, form, is_decision=True)
    if choice == "reject" and item.status == "active" and _was_an_edit(db, item):
        # What the edit wrote over is part of "the old one".
        undone = undoing.undo(db, writer, actor, item.stated_in, Edits(**fields).note)
        return notices.report(request, "undone", undone, at=at)
    if choice in ("replace", "replace_for_all"):
        fields |= {"only_for": None} if choice == "replace_for_all" else {}
        wanted = linking.Supersede.model_validate(form.typed)
        change = linking.supersede(db, writer, actor, id, wanted, Edits.model_validate(fields))
        return notices.report(request, "retired", change, at=at)
    keep_both = choice == "keep_both"
    decision = ReviewDecision.model_validate(
        fields | {"decision": "approve" if keep_both else choice, "keep_both": keep_both}
    )
    change = editing.review(db, writer, actor, id, decision)
    done = "masked" if decision.masked_in(change.item) else _DONE[decision.decision]
    return notices.report(request, done, change, at=at)


def _was_an_edit(db: Database, item: Item) -> bool:
    """Whether it is in review because an edit has set it against others."""
    with db.read() as session:
        change = session.get(Change, item.stated_in)
        return bool(change and change.action == "edited" and replacing.undecided(session, item))
