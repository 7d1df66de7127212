from typing import Annotated

import sqlalchemy as sa
from fastapi import Query, Request, Response

from app.core.lessons import repository
from app.core.lessons.models import Event, Lesson
from app.core.lessons.schemas import (
    ExperienceUpdate,
    HistoryRequest,
    LinkCreate,
    RestoreRequest,
    TriggerCreate,
)
from app.entry.console.rendering import go_to, page
from app.entry.console.routing import Form, console_router
from app.features.api.dependencies import DatabaseDep, LlmsDep, SearcherDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.curation import editing, linking, reading, related
from app.features.feedback.effect import effect_of
from app.features.reflection import service as reflections
from app.features.trials import service as trials

router = console_router()

CHARTED_VERSIONS = 300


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
        trace = reflections.traces_of(session, actor, [taught_by]).get(taught_by or "")
        quotation = reflections.quotations_for(session, [lesson]).get(id)
        trial = trials.latest(session, [lesson]).get(id)
    return page(
        request,
        "lesson",
        trial=trial,
        trace=trace,
        quotation=quotation,
        lesson=lesson,
        gets_hints=bool(llms) and actor.rules.write_hints,
        linked={other.id: other for other in linked},
        curve=[*curve, (lesson.updated_at, lesson.confidence)],
        effect=effect_of(db, actor, id) if lesson.status != "deleted" else None,
        history=reading.history_of(db, actor, id, wanted),
    )


@router.post("/lessons/{id}")
def edit(db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form) -> Response:
    editing.update(db, writer, actor, id, ExperienceUpdate.model_validate(form))
    return go_to(f"/lessons/{id}", "saved")


@router.post("/lessons/{id}/trials")
def start_trial(db: DatabaseDep, actor: Reviewer, id: str, form: Form) -> Response:
    trials.start(db, actor, id)
    back = "/review" if form.get("back") == "review" else f"/lessons/{id}"
    return go_to(f"{back}#trial-{id}")


@router.post("/lessons/{id}/restore")
def restore(db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form) -> Response:
    editing.restore(db, writer, actor, id, RestoreRequest.model_validate(form))
    return go_to(f"/lessons/{id}", "restored")


@router.post("/lessons/{id}/delete")
def delete(db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str) -> Response:
    editing.delete(db, writer, actor, id)
    return go_to(f"/lessons/{id}", "deleted")


@router.post("/lessons/{id}/triggers")
def add_trigger(
    db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form
) -> Response:
    editing.add_trigger(db, writer, actor, id, TriggerCreate.model_validate(form))
    return go_to(f"/lessons/{id}", "saved")


@router.post("/lessons/{id}/triggers/{trigger_id}")
def remove_trigger(
    db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, trigger_id: str
) -> Response:
    editing.remove_trigger(db, writer, actor, id, trigger_id)
    return go_to(f"/lessons/{id}", "saved")


@router.post("/lessons/{id}/links")
def link(db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form) -> Response:
    # People paste the other lesson's address.
    other_id = str(form.get("other_id", "")).partition("?")[0].rpartition("/")[2]
    linking.link(db, writer, actor, id, LinkCreate.model_validate(form | {"other_id": other_id}))
    return go_to(f"/lessons/{id}", "saved")


@router.get("/lessons/{id}/related")
def related_page(
    request: Request, db: DatabaseDep, searcher: SearcherDep, actor: Reviewer, id: str
) -> Response:
    lesson = reading.one(db, actor, id)
    return page(request, "related", lesson=lesson, related=related.find(db, searcher, actor, id))


@router.post("/lessons/{id}/related")
def retire(db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, form: Form) -> Response:
    if not form.get("other_ids"):
        return go_to(f"/lessons/{id}/related", "nothing")
    related.supersede(db, writer, actor, id, related.Supersede.model_validate(form))
    return go_to(f"/lessons/{id}", "retired")
