from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

import sqlalchemy as sa
from fastapi import Query, Request, Response
from pydantic import TypeAdapter

from app.core.lessons import history, repository
from app.core.lessons.models import Event, Lesson
from app.core.lessons.schemas import (
    Edits,
    ExperienceUpdate,
    HistoryRequest,
    LinkCreate,
    RestoreRequest,
    TriggerCreate,
    Version,
)
from app.core.workspaces.actor import Actor
from app.entry.console import notices
from app.entry.console.addresses import go_to
from app.entry.console.forms import Form
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, LlmsDep, SearcherDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.curation import editing, linking, reading, related, restoring, versions
from app.features.feedback.effect import effect_of
from app.features.reflection import service as reflections
from app.features.reflection.traces import traces_of
from app.features.retention import purging
from app.features.trials import service as trials
from app.features.trials.schemas import ModelChoice
from app.kit.database.engine import Database

router = console_router()

CHARTED_VERSIONS = 300
E = TypeVar("E", bound=Edits)
_ACTS = TypeAdapter(dict[str, Version])


@router.get("/lessons/{id}")
def lesson_page(
    request: Request,
    db: DatabaseDep,
    llms: LlmsDep,
    actor: Reviewer,
    id: str,
    wanted: Annotated[HistoryRequest, Query()],
) -> Response:
    # Feedback comes with every run, and would bury the edits.
    wanted.limit, wanted.feedback = 10, request.query_params.get("feedback") == "true"
    with db.read() as session:
        lesson = repository.get(session, actor, id, even_deleted=True)
        linked = session.scalars(
            repository.in_workspace(actor).where(Lesson.id.in_(link["id"] for link in lesson.links))
        ).all()
        latest = (
            sa.select(Event.created_at, Event.after)
            .filter_by(lesson_id=id)
            .order_by(Event.version.desc())
        )
        curve = [
            (at, after["confidence"])
            for at, after in session.execute(latest.limit(CHARTED_VERSIONS))
        ][::-1]
        taught_by = lesson.reflection_id or lesson.run_id
        trace = traces_of(session, actor, [taught_by]).get(taught_by or "")
        quotation = reflections.quotations_for(session, [lesson]).get(id)
        trial = trials.latest(session, [lesson]).get(id)
    return page(
        request,
        "lesson",
        trial=trial,
        trace=trace,
        quotation=quotation,
        lesson=lesson,
        current=history.snapshot(lesson),
        gets_hints=bool(llms) and actor.rules.write_hints,
        linked={other.id: other for other in linked},
        curve=[*curve, (lesson.updated_at, lesson.confidence)],
        effect=effect_of(db, actor, id) if lesson.status != "deleted" else None,
        history=reading.history_of(db, actor, id, wanted),
    )


def typed_edits(db: Database, actor: Actor, id: str, form: dict[str, Any], kind: type[E]) -> E:
    """Fields that were left alone are taken out, so after a conflict they show the other's edit."""
    for name in versions.untouched(db, actor, id, kind.model_validate(form)):
        del form[name]
    return kind.model_validate(form)


@router.post("/lessons/{id}")
def edit(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    edits = typed_edits(db, actor, id, form, ExperienceUpdate)
    is_masked = edits.masked_in(editing.update(db, writer, actor, id, edits))
    return notices.report(request, "masked" if is_masked else edits.status or "edited", [id])


@router.post("/undo")
def undo(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, form: Form
) -> Response:
    acts = _ACTS.validate_python(notices.pairs(str(form.get("acts", ""))))
    restoring.undo(db, writer, actor, acts)
    return notices.report(request, "undone", list(acts), at=f"card-{next(iter(acts), '')}")


@router.post("/lessons/{id}/trials")
def start_trial(
    request: Request, db: DatabaseDep, llms: LlmsDep, actor: Reviewer, id: str
) -> Response:
    trials.start(db, llms, actor, id, ModelChoice())
    return go_to(request, request.state.envelope.shown_on, at=f"trial-{id}")


@router.post("/lessons/{id}/trials/{trial_id}/cancel")
def cancel_trial(
    request: Request, db: DatabaseDep, actor: Reviewer, id: str, trial_id: str
) -> Response:
    trials.cancel(db, actor, id, trial_id)
    return go_to(request, request.state.envelope.shown_on, at=f"trial-{id}")


@router.post("/lessons/{id}/restore")
def restore(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    seen = Edits.model_validate({"version": form.get("seen")}).version
    restoring.restore(db, writer, actor, id, RestoreRequest.model_validate(form), seen)
    return notices.report(request, "restored", [id])


@router.post("/lessons/{id}/delete")
def delete(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    # The editor's fields come along, and are not to be shown as typed after a conflict.
    for name in form.keys() - {"note", "version"}:
        del form[name]
    edits = Edits.model_validate(form)
    editing.delete(db, writer, actor, id, edits.note, edits.version)
    return notices.report(request, "deleted", [id])


@router.post("/lessons/{id}/purge")
def purge(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str
) -> Response:
    purging.purge(db, writer, actor, id)
    return go_to(request, "/library/bin", "purged")


@router.post("/lessons/{id}/triggers")
def add_trigger(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    editing.add_trigger(db, writer, actor, id, TriggerCreate.model_validate(form))
    return go_to(request, f"/lessons/{id}", "trigger_added", at="triggers")


@router.post("/lessons/{id}/triggers/{trigger_id}")
def remove_trigger(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, trigger_id: str
) -> Response:
    editing.remove_trigger(db, writer, actor, id, trigger_id)
    return go_to(request, f"/lessons/{id}", "trigger_removed", at="triggers")


@router.post("/lessons/{id}/links")
def link(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    # People paste the other lesson's address.
    other_id = urlsplit(str(form.get("other_id", "")).strip()).path.rpartition("/")[2]
    wanted = LinkCreate.model_validate(form | {"other_id": other_id})
    with db.read() as session:
        keepers = repository.in_workspace(actor).with_only_columns(Lesson.merged_into)
        merged_into = set(session.scalars(keepers.where(Lesson.id.in_([id, other_id]))))
    linking.link(db, writer, actor, id, wanted)
    removed = "unmerged" if merged_into & {id, other_id} else "unlinked"
    done = {"distinct": removed, "merge": "merged", "supersedes": "retired"}.get(
        wanted.kind, "linked"
    )
    return notices.report(request, done, [id, other_id])


@router.get("/lessons/{id}/related")
def related_page(
    request: Request, db: DatabaseDep, searcher: SearcherDep, actor: Reviewer, id: str
) -> Response:
    lesson = reading.one(db, actor, id)
    return page(request, "related", lesson=lesson, related=related.find(db, searcher, actor, id))


@router.post("/lessons/{id}/related")
def retire(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    if not form.get("other_ids"):
        return go_to(request, f"/lessons/{id}/related", "nothing")
    wanted = related.Supersede.model_validate(form)
    related.supersede(db, writer, actor, id, wanted)
    return notices.report(request, "retired", [id, *wanted.other_ids], to=f"/lessons/{id}")
