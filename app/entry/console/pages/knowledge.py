"""Facts, examples and lessons in one list, and the form for a new one."""

from typing import Literal

from fastapi import Request, Response

from app.core.knowledge import admission, repository
from app.core.knowledge.models import Item
from app.core.knowledge.schemas import Domain, ExperienceCreate, Kind
from app.entry.console import item_forms, labels, lists, notices
from app.entry.console.forms import Form
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, LlmsDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.knowledge import items
from app.kit.errors import Conflict
from app.kit.inputs import Name
from app.kit.messages import say
from app.kit.paging import PageRequest, count, newest_first

router = console_router()

_STATUSES = {"on": ["active"], "waiting": ["pending"], "off": ["archived", "rejected"]}


class Wanted(PageRequest):
    q: Name | None = None
    kind: Kind | Literal["correction"] | None = None
    state: Literal["on", "waiting", "off", "bin"] | None = None
    domain: Domain | None = None
    scene: Name | None = None
    personal: bool | None = None


@router.get("/knowledge")
def knowledge(request: Request, db: DatabaseDep, actor: Reviewer) -> Response:
    wanted = Wanted.model_validate(lists.filters(request))
    query = repository.in_bin(actor) if wanted.state == "bin" else repository.in_workspace(actor)
    query = query.filter_by(
        **wanted.model_dump(include={"kind", "domain", "scene"}, exclude_none=True)
    )
    query = query.where(Item.for_user.is_not(None) if wanted.personal else Item.for_user.is_(None))
    if statuses := _STATUSES.get(wanted.state or ""):
        query = query.where(Item.status.in_(statuses))
    with db.read() as session:
        found = repository.holding(query, wanted.q or "")
        shown, cursor = newest_first(session, found, Item.id, wanted)
        total = count(session, found)
    return page(request, "knowledge", items=shown, cursor=cursor, total=total, wanted=wanted)


@router.get("/knowledge/new")
def new_item(
    request: Request, llms: LlmsDep, actor: Reviewer, question: str = "", kind: Kind = "fact"
) -> Response:
    values = {
        "question" if kind == "example" else "source_query": question,
        "scene": "other",
        "confidence": f"{actor.rules.default_confidence:.2f}",
        "pinned": False,
    }
    gets_hints = bool(llms) and actor.rules.write_hints
    return page(request, "new_item", kind=kind, values=values, gets_hints=gets_hints)


@router.post("/knowledge/new")
def write_item(
    request: Request,
    db: DatabaseDep,
    writer: WriterDep,
    actor: Reviewer,
    form: Form,
) -> Response:
    wanted = ExperienceCreate.model_validate(item_forms.with_deadline(request, form.typed))
    change = items.create(db, writer, actor, admission.draft_of(actor, wanted))
    item = change.item
    if not change.is_made:
        raise Conflict(
            say(
                "Nothing was saved: {id} says exactly that. Its state: {state}.",
                id=item.id,
                state=say(labels.STATES[item.status]),
            ),
            "Open it to edit it or turn it on.",
        )
    done = "masked" if wanted.masked_in(item) else "added"
    return notices.report(request, done, change, to=f"/knowledge/{item.id}")
