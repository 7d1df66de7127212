from typing import Annotated

from fastapi import Query

from app.features.api.dependencies import DatabaseDep
from app.features.api.routing import Reviewer, api_router
from app.features.trials import service
from app.features.trials.schemas import TrialOut
from app.kit.paging import Page, PageRequest

router = api_router("Trials")


@router.post("/experiences/{id}/trials", status_code=202)
def start_trial(db: DatabaseDep, actor: Reviewer, id: str) -> TrialOut:
    """Replay the lesson's cases, and some good runs, with it and without. No tool is run."""
    return service.start(db, actor, id)


@router.get("/experiences/{id}/trials")
def list_trials(
    db: DatabaseDep, actor: Reviewer, id: str, page: Annotated[PageRequest, Query()]
) -> Page[TrialOut]:
    return service.page_of(db, actor, id, page)
