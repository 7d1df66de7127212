from typing import Annotated

from fastapi import Query, Response

from app.experiences import decay, editing, hygiene, linking, reading, repository, writing
from app.experiences.schemas import (
    ConflictOut,
    DecayReport,
    DecayRequest,
    EventOut,
    ExperienceCreate,
    ExperienceFilter,
    ExperienceOut,
    ExperienceUpdate,
    HistoryRequest,
    LinkCreate,
    RestoreRequest,
    ReviewDecision,
    TriggerCreate,
)
from app.paging import Page, PageRequest
from app.web.routing import Caller, IdempotencyKey, Reviewer, Rt, api_router

router = api_router("Experiences")


@router.post("/experiences", status_code=201, responses={200: {"model": ExperienceOut}})
def create_experience(
    rt: Rt, actor: Caller, body: ExperienceCreate, response: Response, key: IdempotencyKey = None
) -> ExperienceOut:
    """Write a lesson. An exact duplicate answers 200 with the one that stands."""
    lesson, is_new = writing.create(rt, actor, writing.draft(actor, body), key)
    response.status_code = 201 if is_new else 200
    return ExperienceOut.model_validate(lesson)


@router.get("/experiences")
def list_experiences(
    rt: Rt, actor: Caller, wanted: Annotated[ExperienceFilter, Query()]
) -> Page[ExperienceOut]:
    return reading.page_of(rt.db, repository.filtered(actor, wanted), wanted)


@router.get("/experiences/{id}")
def get_experience(rt: Rt, actor: Caller, id: str) -> ExperienceOut:
    return reading.one(rt.db, actor, id)


@router.patch("/experiences/{id}")
def edit_experience(rt: Rt, actor: Reviewer, id: str, body: ExperienceUpdate) -> ExperienceOut:
    return ExperienceOut.model_validate(editing.update(rt, actor, id, body))


@router.delete("/experiences/{id}", status_code=204)
def delete_experience(rt: Rt, actor: Reviewer, id: str) -> None:
    """Take it out of the lists and the index. Its history can still restore it."""
    editing.delete(rt, actor, id)


@router.get("/experiences/{id}/history")
def get_history(
    rt: Rt, actor: Caller, id: str, page: Annotated[HistoryRequest, Query()]
) -> Page[EventOut]:
    return reading.history_of(rt.db, actor, id, page)


@router.post("/experiences/{id}/restore")
def restore_version(rt: Rt, actor: Reviewer, id: str, body: RestoreRequest) -> ExperienceOut:
    return ExperienceOut.model_validate(editing.restore(rt, actor, id, body))


@router.post("/experiences/{id}/triggers")
def add_trigger(rt: Rt, actor: Reviewer, id: str, body: TriggerCreate) -> ExperienceOut:
    """Add a way to ask for this lesson or, as `counter`, a question that it does not fit."""
    return ExperienceOut.model_validate(editing.add_trigger(rt, actor, id, body))


@router.delete("/experiences/{id}/triggers/{trigger_id}", status_code=204)
def remove_trigger(rt: Rt, actor: Reviewer, id: str, trigger_id: str) -> None:
    editing.remove_trigger(rt, actor, id, trigger_id)


@router.post("/experiences/{id}/links")
def link_experiences(rt: Rt, actor: Reviewer, id: str, body: LinkCreate) -> ExperienceOut:
    return ExperienceOut.model_validate(linking.link(rt, actor, id, body))


@router.get("/conflicts")
def list_conflicts(rt: Rt, actor: Reviewer) -> Page[ConflictOut]:
    """Contradictions, side by side."""
    return Page(items=linking.conflicts(rt.db, actor))


@router.post("/hygiene")
def run_hygiene(rt: Rt, actor: Reviewer) -> hygiene.HygieneReport:
    """Merge duplicates, look for contradictions and propose general lessons now."""
    return hygiene.run(rt, actor.workspace_id)


@router.get("/review")
def get_review_queue(
    rt: Rt, actor: Reviewer, page: Annotated[PageRequest, Query()]
) -> Page[ExperienceOut]:
    """The lessons that wait for a person, each with its `reasons`."""
    return reading.review_queue(rt.db, actor, page)


@router.post("/review/{id}")
def review(rt: Rt, actor: Reviewer, id: str, body: ReviewDecision) -> ExperienceOut:
    return ExperienceOut.model_validate(editing.review(rt, actor, id, body))


@router.post("/decay")
def run_decay(rt: Rt, actor: Reviewer, body: DecayRequest) -> DecayReport:
    """Run the daily decay now, or preview it."""
    return decay.run(rt.db, actor, body)
