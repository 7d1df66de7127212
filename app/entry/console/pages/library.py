from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response

from app.core.lessons import admission, repository
from app.core.lessons.schemas import ExperienceCreate, ExperienceFilter
from app.entry.console.language import language_of
from app.entry.console.rendering import go_to, page
from app.entry.console.routing import Form, console_router
from app.features.api.dependencies import DatabaseDep, LlmsDep, SearcherDep, WriterDep
from app.features.api.routing import Reviewer
from app.features.curation import reading, writing
from app.features.refinement import corrections
from app.features.transfer import exporting, importing
from app.kit.errors import Invalid
from app.kit.web.downloads import download

router = console_router()


class LibraryFilter(ExperienceFilter):
    kind: Literal["lesson", "correction"] = "lesson"


@router.get("/library")
def library(
    request: Request, db: DatabaseDep, actor: Reviewer, wanted: Annotated[LibraryFilter, Query()]
) -> Response:
    found = reading.page_of(db, repository.filtered(actor, wanted, wanted.kind), wanted)
    return page(request, "library", found=found, wanted=wanted)


@router.get("/library/new")
def new_lesson(request: Request, llms: LlmsDep, actor: Reviewer, question: str = "") -> Response:
    return page(
        request,
        "new_lesson",
        gets_hints=bool(llms) and actor.rules.write_hints,
        lesson={
            "source_query": question,
            "scene": "other",
            "confidence": actor.rules.default_confidence,
        },
    )


@router.post("/library/new")
def write_lesson(
    db: DatabaseDep, searcher: SearcherDep, writer: WriterDep, actor: Reviewer, form: Form
) -> Response:
    lesson, _ = writing.create(
        db,
        searcher,
        writer,
        actor,
        admission.draft_of(actor, ExperienceCreate.model_validate(form)),
    )
    return go_to(f"/lessons/{lesson.id}", "saved")


@router.get("/library/files")
def files(request: Request) -> Response:
    return page(request, "files")


@router.post("/library/files")
def import_lessons(request: Request, db: DatabaseDep, actor: Reviewer, form: Form) -> Response:
    file: Any = form.get("file")
    if not hasattr(file, "read"):
        raise Invalid("The form holds no file.", "Attach one.")
    report = importing.ImportReport()
    # The index follows in the background, so a large file does not keep the page waiting.
    for _ in importing.import_file(db, actor, file, str(form.get("encoding", "utf-8-sig")), report):
        pass
    return page(request, "files", report=report)


@router.get("/library/export.{format}")
def export_lessons(
    request: Request, db: DatabaseDep, actor: Reviewer, format: exporting.FileFormat | Literal["md"]
) -> Response:
    if format == "md":
        return download(corrections.as_document(db, actor, None), "corrections.md")
    pieces = exporting.export(db, actor, format, "zh" if language_of(request) == "zh" else "en")
    return download((text for text, _ in pieces), f"lessons.{format}")
