"""Import and export."""

from typing import Any

from fastapi import Request, Response

from app.entry.console.forms import Form
from app.entry.console.language import language_of
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep
from app.features.api.routing import Reviewer
from app.features.refinement import corrections
from app.features.transfer import exporting, importing
from app.features.transfer.report import ImportReport
from app.kit.errors import Invalid
from app.kit.web.downloads import download

router = console_router()


@router.get("/library/files")
def files(request: Request) -> Response:
    return page(request, "files")


@router.post("/library/files")
def import_lessons(request: Request, db: DatabaseDep, actor: Reviewer, form: Form) -> Response:
    file: Any = form.get("file")
    if not hasattr(file, "read"):
        raise Invalid("The form holds no file.", "Attach one.", field="file")
    report, encoding = ImportReport(), str(form.get("encoding", "utf-8-sig"))
    # The index follows in the background, so a large file does not keep the page waiting.
    options = {"take_rules": "rules" in form, "update": "update" in form}
    for _ in importing.import_file(db, actor, file, encoding, report, **options):
        pass
    return page(request, "files", report=report)


@router.get("/library/knowledge.md")
def export_knowledge(request: Request, db: DatabaseDep, actor: Reviewer) -> Response:
    pieces = exporting.export(db, actor, "md", language_of(request))
    return download((text for text, _ in pieces), "knowledge.md")


@router.get("/library/export.{format}")
def export_lessons(
    request: Request, db: DatabaseDep, actor: Reviewer, format: exporting.FileFormat
) -> Response:
    if format == "md":
        return download(corrections.as_document(db, actor, None), "corrections.md")
    pieces = exporting.export(db, actor, format, language_of(request))
    return download((text for text, _ in pieces), f"lessons.{format}")
