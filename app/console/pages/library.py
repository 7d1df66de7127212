from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response

from app.console.language import language_of
from app.console.rendering import go_to, page
from app.console.routing import Form, console_router
from app.errors import Invalid
from app.experiences import reading, repository, writing
from app.experiences.schemas import ExperienceCreate, ExperienceFilter
from app.refinement import corrections
from app.transfer import exporting, importing
from app.web.downloads import download
from app.web.routing import Reviewer, Rt

router = console_router()


class LibraryFilter(ExperienceFilter):
    kind: Literal["lesson", "correction"] = "lesson"


@router.get("/library")
def library(
    request: Request, rt: Rt, actor: Reviewer, wanted: Annotated[LibraryFilter, Query()]
) -> Response:
    found = reading.page_of(rt.db, repository.filtered(actor, wanted, wanted.kind), wanted)
    return page(request, "library", found=found, wanted=wanted)


@router.get("/library/new")
def new_lesson(request: Request, actor: Reviewer, question: str = "") -> Response:
    return page(
        request,
        "new_lesson",
        lesson={
            "source_query": question,
            "scene": "other",
            "confidence": actor.rules.default_confidence,
        },
    )


@router.post("/library/new")
def write_lesson(rt: Rt, actor: Reviewer, form: Form) -> Response:
    lesson, _ = writing.create(
        rt, actor, writing.draft(actor, ExperienceCreate.model_validate(form))
    )
    return go_to(f"/lessons/{lesson.id}", "saved")


@router.get("/library/files")
def files(request: Request) -> Response:
    return page(request, "files")


@router.post("/library/files")
def import_lessons(request: Request, rt: Rt, actor: Reviewer, form: Form) -> Response:
    file: Any = form.get("file")
    if not hasattr(file, "read"):
        raise Invalid("The form holds no file.", "Attach one.")
    report = importing.ImportReport()
    # The index follows in the background, so a large file does not keep the page waiting.
    for _ in importing.import_file(
        rt.db, actor, file, str(form.get("encoding", "utf-8-sig")), report
    ):
        pass
    return page(request, "files", report=report)


@router.get("/library/export.{format}")
def export_lessons(
    request: Request, rt: Rt, actor: Reviewer, format: exporting.FileFormat | Literal["md"]
) -> Response:
    if format == "md":
        return download(corrections.as_document(rt.db, actor, None), "corrections.md")
    pieces = exporting.export(rt.db, actor, format, "zh" if language_of(request) == "zh" else "en")
    return download((text for text, _ in pieces), f"lessons.{format}")
