"""Knowledge in and out, as files."""

import json
from typing import Any, Literal

from fastapi import Request, Response

from app.entry.console.addresses import PageInReply
from app.entry.console.forms import Form, Submission
from app.entry.console.language import language_of
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep
from app.features.api.routing import Reviewer
from app.features.refinement import corrections
from app.features.transfer import exporting, importing
from app.features.transfer.reading import ItemOptions
from app.features.transfer.report import ImportReport, names_in
from app.kit.web.downloads import download

router = console_router()


def choices_in(form: Submission, prefix: str) -> dict[str, str]:
    return {k.removeprefix(prefix): x for k, x in form.typed.items() if k.startswith(prefix)}


def file_options(form: Submission) -> dict[str, Any]:
    """The preview has a field for each column that can be chosen."""
    columns = json.dumps(choices_in(form, "column:"), default=str)
    return form.typed | {"columns": columns, "header": not form.typed.get("no_header")}


@router.get("/knowledge/files")
def files(request: Request) -> Response:
    return page(request, "files")


@router.post("/knowledge/files")
def import_items(request: Request, db: DatabaseDep, actor: Reviewer, form: Form) -> Response:
    given = file_options(form) | {"rules": bool(form.typed.get("take_rules"))}
    report, options = ImportReport(), ItemOptions.model_validate(given)
    # The index follows in the background, so a large file does not keep the page waiting.
    for _ in importing.import_file(db, actor, form.file, options, report):
        pass
    return PageInReply(request, report=report, options=options, chosen=names_in(options.columns))


@router.get("/knowledge/export/{name}.{format}")
def export(
    request: Request,
    db: DatabaseDep,
    actor: Reviewer,
    name: Literal["knowledge", "corrections"],
    format: exporting.FileFormat,
) -> Response:
    if name == "corrections":
        return download(corrections.as_document(db, actor, None), f"{name}-{actor.workspace}.md")
    pieces = exporting.export(db, actor, format, language_of(request))
    return download((text for text, _ in pieces), f"{name}-{actor.workspace}.{format}")
