"""An item's advanced page: its trial, its measured effect, what finds it, and its links."""

import re

import sqlalchemy as sa
from fastapi import Request, Response

from app.core.knowledge import repository
from app.core.knowledge.models import Event, Item
from app.core.knowledge.schemas import Edits, LinkCreate, TriggerCreate
from app.entry.console import item_forms, notices
from app.entry.console.addresses import go_back
from app.entry.console.forms import Form
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, LlmsDep, SearcherDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.evaluation import trials
from app.features.evaluation.schemas import ModelChoice
from app.features.feedback.effect import effect_of
from app.features.knowledge import editing, linking, related

router = console_router()

CHARTED_VERSIONS = 300


@router.get("/knowledge/{id}/advanced")
def details(request: Request, db: DatabaseDep, llms: LlmsDep, actor: Reviewer, id: str) -> Response:
    latest = sa.select(Event).filter_by(item_id=id).order_by(Event.version.desc())
    with db.read() as session:
        item = repository.get(session, actor, id)
        ids = [link["id"] for link in item.links]
        linked = session.scalars(repository.in_workspace(actor).where(Item.id.in_(ids))).all()
        versions = session.scalars(latest.limit(CHARTED_VERSIONS)).all()
        trial = trials.latest(session, [item]).get(id)
    curve = [(x.created_at, x.after["confidence"]) for x in reversed(versions)]
    return page(
        request,
        "item_details",
        item=item,
        trial=trial,
        gets_hints=bool(llms) and actor.rules.write_hints,
        linked={other.id: other for other in linked},
        curve=[*curve, (item.updated_at, item.confidence)],
        effect=effect_of(db, actor, id),
    )


@router.post("/knowledge/{id}/trials")
def start_trial(
    request: Request, db: DatabaseDep, llms: LlmsDep, actor: Reviewer, id: str
) -> Response:
    trials.start(db, llms, actor, id, ModelChoice())
    return go_back(request)


@router.post("/knowledge/{id}/trials/{trial_id}/cancel")
def cancel_trial(
    request: Request, db: DatabaseDep, actor: Reviewer, id: str, trial_id: str
) -> Response:
    trials.cancel(db, actor, id, trial_id)
    return go_back(request)


@router.post("/knowledge/{id}/triggers")
def add_trigger(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    editing.add_trigger(db, writer, actor, id, TriggerCreate.model_validate(form.typed))
    return go_back(request, "trigger_added")


@router.post("/knowledge/{id}/triggers/{trigger_id}")
def remove_trigger(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, trigger_id: str
) -> Response:
    editing.remove_trigger(db, writer, actor, id, trigger_id)
    return go_back(request, "trigger_removed")


@router.post("/knowledge/{id}/links")
def link(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    # People paste the address of one of the other's pages.
    pasted = str(form.typed.get("other_id", "")).strip()
    other_id = re.sub(r"(?s)(/advanced|/related)?([?#].*)?$", "", pasted).rpartition("/")[2]
    wanted = LinkCreate.model_validate(form.typed | {"other_id": other_id})
    with db.read() as session:
        keepers = repository.in_workspace(actor).with_only_columns(Item.merged_into)
        merged_into = set(session.scalars(keepers.where(Item.id.in_([id, other_id]))))
    change = linking.link(db, writer, actor, id, wanted)
    removed = "unmerged" if merged_into & {id, other_id} else "unlinked"
    done = {"distinct": removed, "merge": "merged", "supersedes": "retired"}
    return notices.report(request, done.get(wanted.kind, "linked"), change)


@router.get("/knowledge/{id}/related")
def related_page(
    request: Request, db: DatabaseDep, searcher: SearcherDep, actor: Reviewer, id: str
) -> Response:
    found = related.find(db, searcher, actor, id)
    return page(request, "related", item=item_forms.stored(db, actor, id), related=found)


@router.post("/knowledge/{id}/related")
def replace_others(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    if not form.typed.get("other_ids"):
        return go_back(request, "nothing")
    wanted = linking.Supersede.model_validate(form.typed)
    edits = Edits.model_validate({"version": form.typed.get("version")})
    change = linking.supersede(db, writer, actor, id, wanted, edits)
    to = f"/knowledge/{id}" if form.envelope.shown_on.partition("?")[0].endswith("/related") else ""
    return notices.report(request, "retired", change, to=to)
