"""Knowledge in and out, as files."""

from typing import Literal

from fastapi import Request, Response

from app.entry.console.addresses import PageInReply
from app.entry.console.forms import Form
from app.entry.console.language import language_of
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep
from app.features.api.routing import Reviewer
from app.features.refinement import corrections
from app.features.transfer import exporting, importing
from app.features.transfer.report import ImportReport
from app.kit.web.downloads import download

router = console_router()


@router.get("/knowledge/files")
def files(request: Request) -> Response:
    return page(request, "files")


@router.post("/knowledge/files")
def import_items(request: Request, db: DatabaseDep, actor: Reviewer, form: Form) -> Response:
    report, encoding = ImportReport(), str(form.typed.get("encoding", "utf-8-sig"))
    options = {name: bool(form.typed.get(name)) for name in ("take_rules", "update")}
    # The index follows in the background, so a large file does not keep the page waiting.
    for _ in importing.import_file(db, actor, form.file, encoding, report, **options):
        pass
    return PageInReply(request, report=report)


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
