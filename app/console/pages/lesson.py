from typing import Annotated

import sqlalchemy as sa
from fastapi import Query, Request, Response

from app.console.rendering import go_to, page
from app.console.routing import Form, console_router
from app.experiences import editing, linking, reading, repository
from app.experiences.models import Event, Experience
from app.experiences.schemas import (
    ExperienceUpdate,
    HistoryRequest,
    LinkCreate,
    RestoreRequest,
    TriggerCreate,
)
from app.feedback.effect import effect_of
from app.web.routing import Reviewer, Rt

router = console_router()

CHARTED_VERSIONS = 300


@router.get("/lessons/{id}")
def lesson_page(
    request: Request, rt: Rt, actor: Reviewer, id: str, wanted: Annotated[HistoryRequest, Query()]
) -> Response:
    # Feedback comes with every run, and would bury the edits.
    wanted.limit, wanted.feedback = 10, request.query_params.get("feedback") == "true"
    with rt.db.read() as session:
        lesson = repository.get(session, actor, id, even_deleted=True)
        linked = session.scalars(
            repository.in_workspace(actor).where(
                Experience.id.in_(link["id"] for link in lesson.links)
            )
        ).all()
        latest = (
            sa.select(Event.created_at, Event.after)
            .filter_by(experience_id=id)
            .order_by(Event.version.desc())
        )
        curve = [
            (at, after["confidence"])
            for at, after in session.execute(latest.limit(CHARTED_VERSIONS))
        ][::-1]
    return page(
        request,
        "lesson",
        lesson=lesson,
        linked={other.id: other for other in linked},
        curve=[*curve, (lesson.updated_at, lesson.confidence)],
        effect=effect_of(rt.db, actor, id) if lesson.status != "deleted" else None,
        history=reading.history_of(rt.db, actor, id, wanted),
    )


@router.post("/lessons/{id}")
def edit(rt: Rt, actor: Reviewer, id: str, form: Form) -> Response:
    editing.update(rt, actor, id, ExperienceUpdate.model_validate(form))
    return go_to(f"/lessons/{id}", "saved")


@router.post("/lessons/{id}/restore")
def restore(rt: Rt, actor: Reviewer, id: str, form: Form) -> Response:
    editing.restore(rt, actor, id, RestoreRequest.model_validate(form))
    return go_to(f"/lessons/{id}", "restored")


@router.post("/lessons/{id}/delete")
def delete(rt: Rt, actor: Reviewer, id: str) -> Response:
    editing.delete(rt, actor, id)
    return go_to(f"/lessons/{id}", "deleted")


@router.post("/lessons/{id}/triggers")
def add_trigger(rt: Rt, actor: Reviewer, id: str, form: Form) -> Response:
    editing.add_trigger(rt, actor, id, TriggerCreate.model_validate(form))
    return go_to(f"/lessons/{id}", "saved")


@router.post("/lessons/{id}/triggers/{trigger_id}")
def remove_trigger(rt: Rt, actor: Reviewer, id: str, trigger_id: str) -> Response:
    editing.remove_trigger(rt, actor, id, trigger_id)
    return go_to(f"/lessons/{id}", "saved")


@router.post("/lessons/{id}/links")
def link(rt: Rt, actor: Reviewer, id: str, form: Form) -> Response:
    # People paste the other lesson's address.
    other_id = str(form.get("other_id", "")).partition("?")[0].rpartition("/")[2]
    linking.link(rt, actor, id, LinkCreate.model_validate(form | {"other_id": other_id}))
    return go_to(f"/lessons/{id}", "saved")
