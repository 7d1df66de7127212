"""Past conversations from a file, and learning from them."""

from fastapi import Request, Response

from app.entry.console.addresses import PageInReply, go_back
from app.entry.console.forms import Form
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, LlmsDep
from app.features.api.routing import Reviewer
from app.features.learning import past
from app.features.record import importing
from app.features.record.importing import ConversationReport, ImportOptions

router = console_router()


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
