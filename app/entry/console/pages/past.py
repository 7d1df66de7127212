"""Past conversations from a file, and learning from them."""

import json
from typing import Any
from zoneinfo import available_timezones

from babel.dates import get_timezone
from fastapi import Request, Response

from app.entry.console import zones
from app.entry.console.addresses import PageInReply, go_back
from app.entry.console.forms import Form
from app.entry.console.pages.files import choices_in, file_options
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, LlmsDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.learning import past
from app.features.record import importing, imports
from app.features.record.imports import ConversationReport, ImportOptions
from app.features.transfer.report import names_in
from app.kit.paging import PageRequest

router = console_router()


@router.get("/conversations/import")
def import_page(request: Request, db: DatabaseDep, llms: LlmsDep, actor: Reviewer) -> Response:
    earlier = imports.listed(db, actor, PageRequest()).items
    return page(
        request, "past", learning=past.state(db, actor), earlier=earlier, has_model=bool(llms)
    )


@router.post("/conversations/import")
def import_file(request: Request, db: DatabaseDep, actor: Reviewer, form: Form) -> Response:
    roles = {name: who for name, who in choices_in(form, "role:").items() if who}
    given = file_options(form) | {"roles": json.dumps(roles, default=str)}
    given["timezone"] = given.get("timezone") or str(zones.zone_of(request))
    options, report = ImportOptions.model_validate(given), ConversationReport()
    for _ in importing.import_file(db, actor, form.file, options, report):
        pass
    shown: dict[str, Any] = {
        "options": options,
        "chosen": names_in(options.columns),
        "chosen_roles": roles,
    }
    if report.preview:
        shown |= {"zones": sorted(available_timezones()), "zone": get_timezone(options.timezone)}
    return PageInReply(request, report=report, **shown)


@router.post("/conversations/import/{id}/take-back")
def take_back(
    request: Request, db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str
) -> Response:
    return PageInReply(request, taken_back=imports.take_back(db, writer, actor, id))


@router.post("/conversations/import/start")
def start_learning(request: Request, db: DatabaseDep, llms: LlmsDep, actor: Reviewer) -> Response:
    past.start(db, llms, actor)
    return go_back(request)


@router.post("/conversations/import/stop")
def stop_learning(request: Request, db: DatabaseDep, actor: Reviewer) -> Response:
    past.stop(db, actor)
    return go_back(request)
