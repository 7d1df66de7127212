"""What the store learns from: its log of what it has read, and past conversations from a file."""

from typing import Annotated

from fastapi import Query, Request, Response

from app.core.record import transcripts
from app.entry.console.addresses import PageInReply, go_back
from app.entry.console.forms import Form
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, LlmsDep
from app.features.api.routing import Reviewer
from app.features.learning import past
from app.features.learning import service as reflections
from app.features.learning.asking import traces_of
from app.features.learning.schemas import ReflectionFilter
from app.features.record import importing
from app.features.record.importing import ConversationReport, ImportOptions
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


@router.get("/conversations/import")
def import_page(request: Request, db: DatabaseDep, actor: Reviewer) -> Response:
    return page(request, "past", learning=past.state(db, actor))


@router.post("/conversations/import")
def import_file(request: Request, db: DatabaseDep, actor: Reviewer, form: Form) -> Response:
    options, report = ImportOptions.model_validate(form.typed), ConversationReport()
    for _ in importing.import_file(db, actor, form.file, options, report):
        pass
    return PageInReply(request, report=report)


@router.post("/conversations/import/start")
def start_learning(request: Request, db: DatabaseDep, llms: LlmsDep, actor: Reviewer) -> Response:
    past.start(db, llms, actor)
    return go_back(request)


@router.post("/conversations/import/stop")
def stop_learning(request: Request, db: DatabaseDep, actor: Reviewer) -> Response:
    past.stop(db, actor)
    return go_back(request)
