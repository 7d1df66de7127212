from typing import Annotated

from fastapi import Query, Response

from app.features.api.dependencies import DatabaseDep, LlmsDep
from app.features.api.routing import Limits, Reviewer, api_router
from app.features.evaluation import cases, replays, trials
from app.features.evaluation.cases import CaseCreate, CaseOut, CaseUpdate
from app.features.evaluation.schemas import (
    Estimate,
    ModelChoice,
    ReplayOut,
    ReplayRequest,
    ReplaySummary,
    TrialOut,
)
from app.kit.paging import Page, PageRequest
from app.kit.web import bodies

router = api_router("Tests")


@router.post("/experiences/{id}/trials", status_code=202)
def start_trial(
    db: DatabaseDep, llms: LlmsDep, actor: Reviewer, id: str, body: ModelChoice | None = None
) -> TrialOut:
    """Replay the lesson's cases, and others that it would be served in, with it and without. No tool is run."""
    return trials.start(db, llms, actor, id, body or ModelChoice())


@router.get("/experiences/{id}/trials")
def list_trials(
    db: DatabaseDep, actor: Reviewer, id: str, page: Annotated[PageRequest, Query()]
) -> Page[TrialOut]:
    return trials.page_of(db, actor, id, page)


@router.post("/experiences/{id}/trials/{trial_id}/cancel")
def cancel_trial(db: DatabaseDep, actor: Reviewer, id: str, trial_id: str) -> TrialOut:
    return trials.cancel(db, actor, id, trial_id)


@router.get("/cases")
def list_cases(
    db: DatabaseDep, actor: Reviewer, page: Annotated[PageRequest, Query()]
) -> Page[CaseOut]:
    """The moments before mistakes, and the cases that people wrote."""
    return cases.page_of(db, actor, page)


@router.post("/cases", status_code=201)
@Limits(body_bytes=bodies.MAX_TRACE_BYTES)
def create_case(db: DatabaseDep, actor: Reviewer, body: CaseCreate) -> CaseOut:
    return cases.create(db, actor, body)


@router.patch("/cases/{id}")
def update_case(db: DatabaseDep, actor: Reviewer, id: str, body: CaseUpdate) -> CaseOut:
    return cases.update(db, actor, id, body)


@router.delete("/cases/{id}", status_code=204)
def delete_case(db: DatabaseDep, actor: Reviewer, id: str) -> None:
    cases.delete(db, actor, id)


@router.post("/replays", status_code=202, responses={200: {"model": Estimate}})
def start_replay(
    db: DatabaseDep, llms: LlmsDep, actor: Reviewer, body: ReplayRequest, response: Response
) -> ReplayOut | Estimate:
    """Ask the model again at every case, and judge its step. No tool is run."""
    if body.dry_run:
        response.status_code = 200
        return replays.estimate(db, llms, actor, body)
    return replays.start(db, llms, actor, body)


@router.get("/replays")
def list_replays(
    db: DatabaseDep, actor: Reviewer, page: Annotated[PageRequest, Query()]
) -> Page[ReplaySummary]:
    return replays.page_of(db, actor, page)


@router.get("/replays/{id}")
def get_replay(db: DatabaseDep, actor: Reviewer, id: str) -> ReplayOut:
    """Its progress, each case's step, and what has changed since the replay before."""
    return replays.get(db, actor, id)


@router.post("/replays/{id}/cancel")
def cancel_replay(db: DatabaseDep, actor: Reviewer, id: str) -> ReplayOut:
    return replays.cancel(db, actor, id)
