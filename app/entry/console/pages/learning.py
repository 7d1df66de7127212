"""The log of what the store has read, and what it made of each."""

from typing import Annotated

from fastapi import Query, Request, Response

from app.core.record import transcripts
from app.entry.console.addresses import go_back
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, LlmsDep
from app.features.api.routing import Reviewer
from app.features.learning import service as reflections
from app.features.learning.asking import traces_of
from app.features.learning.schemas import ReflectionFilter
from app.kit.clock import time_of

router = console_router()


@router.get("/conversations/learning")
def log(
    request: Request,
    db: DatabaseDep,
    llms: LlmsDep,
    actor: Reviewer,
    wanted: Annotated[ReflectionFilter, Query()],
) -> Response:
    wanted.limit = 20
    found = reflections.page_of(db, llms, actor, wanted)
    with db.read() as session:
        traces = traces_of(session, actor, [item.id for item in found.items])
        total = reflections.total(session, actor, wanted)
        runs = {x.id: reflections.find(session, actor, x.id).run for x in found.items}
        questions = {id: transcripts.question_of(session, run) for id, run in runs.items()}
    return page(
        request,
        "learning",
        found=found,
        total=total,
        wanted=wanted,
        traces=traces,
        runs=runs,
        questions=questions,
        # The log is in the order of its ids, which is the order in which the answers came.
        time_of=time_of,
    )


@router.post("/conversations/learning/retry")
def retry_failed(request: Request, db: DatabaseDep, llms: LlmsDep, actor: Reviewer) -> Response:
    return go_back(request, "queued" if reflections.retry_failed(db, llms, actor) else "none_done")


@router.post("/conversations/learning/{id}/retry")
def retry(request: Request, db: DatabaseDep, llms: LlmsDep, actor: Reviewer, id: str) -> Response:
    reflections.retry(db, llms, actor, id)
    return go_back(request, "queued")
