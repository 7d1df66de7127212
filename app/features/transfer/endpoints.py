from collections.abc import Iterator
from itertools import chain
from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import StreamingResponse

from app.features.api.dependencies import DatabaseDep, WriterDep
from app.features.api.routing import Reviewer, api_router, raw_body
from app.features.api.uploads import UploadedFile
from app.features.transfer import exporting, importing
from app.features.transfer.reading import ItemOptions
from app.features.transfer.report import ImportReport
from app.kit.inputs import Folded
from app.kit.web.downloads import download

router = api_router("Import and export")

_EXAMPLE = "problem,right_action\nThe user asks when a refund will arrive,Call get_refund_status\n"


class _Options(ItemOptions):
    progress: bool = False


@router.post("/import", response_model=ImportReport, openapi_extra=raw_body("text/csv", _EXAMPLE))
def import_lessons(
    db: DatabaseDep,
    writer: WriterDep,
    actor: Reviewer,
    file: UploadedFile,
    options: Annotated[_Options, Query()],
) -> Response | ImportReport:
    """CSV, xlsx, JSONL or a JSON list. With `progress`, a line of JSON comes after each batch, and the report last."""
    report = ImportReport()

    def lines() -> Iterator[str]:
        for ids in importing.import_file(db, actor, file, options, report):
            writer.wait_for(actor.workspace_id, ids)
            yield (
                report.model_dump_json(include={"imported", "updated", "duplicates", "failed"})
                + "\n"
            )
        yield report.model_dump_json() + "\n"

    rest = lines()
    # A file that can't be read is refused while a status can still be sent.
    first = next(rest)
    if options.progress:
        return StreamingResponse(chain([first], rest), media_type="application/x-ndjson")
    for _ in rest:
        pass
    return report


@router.get("/export", response_class=StreamingResponse)
def export_lessons(
    db: DatabaseDep,
    actor: Reviewer,
    format: Annotated[exporting.FileFormat, Folded] = "jsonl",
    language: exporting.Language = "en",
) -> Response:
    """JSONL holds everything about the lessons; CSV holds what a person edits; `md` is the live knowledge, to read."""
    pieces = (text for text, _ in exporting.export(db, actor, format, language))
    return download(pieces, f"lessons.{format}")
