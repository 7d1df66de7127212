"""The routes that read, import and erase the record."""

from typing import Annotated

from fastapi import APIRouter, Query

from app.features.api.dependencies import DatabaseDep, LlmsDep, WriterDep
from app.features.api.routing import Admin, Reviewer, api_router, raw_body
from app.features.api.uploads import UploadedFile
from app.features.knowledge import editing
from app.features.learning import past
from app.features.learning.past import PastLearning
from app.features.record import erasure, importing, imports, listing, reading, unlearning
from app.features.record.imports import ConversationReport, ImportOptions
from app.features.record.schemas import (
    ConversationFilter,
    ConversationOut,
    ConversationSummary,
    RunOut,
    RunSummary,
)
from app.kit.paging import Page, PageRequest

router = APIRouter()
_of_record, _of_items = api_router("Conversations"), api_router("Experiences")

_EXAMPLE = (
    "conversation_id,input,output\nc1,When is my refund due?,In 30 days.\nc1,It is 14 days,Sorry.\n"
)


@_of_record.get("/conversations")
def list_conversations(
    db: DatabaseDep, actor: Reviewer, wanted: Annotated[ConversationFilter, Query()]
) -> Page[ConversationSummary]:
    """Newest first. `q` finds words of any turn, in Chinese too."""
    return listing.conversations(db, actor, wanted)


@_of_record.post("/conversations/import", openapi_extra=raw_body("text/csv", _EXAMPLE))
def import_conversations(
    db: DatabaseDep, actor: Reviewer, file: UploadedFile, options: Annotated[ImportOptions, Query()]
) -> ConversationReport:
    """CSV, xlsx, JSON or JSONL, packed or not. `dry_run` shows how it is read. No model is called."""
    report = ConversationReport()
    for _ in importing.import_file(db, actor, file, options, report):
        pass
    report.learning = past.state(db, actor)
    return report


@_of_record.get("/conversations/imports")
def list_imports(
    db: DatabaseDep, actor: Reviewer, page: Annotated[PageRequest, Query()]
) -> Page[imports.ImportOut]:
    """Newest first."""
    return imports.listed(db, actor, page)


@_of_record.delete("/conversations/imports/{id}")
def take_back_import(
    db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str
) -> imports.TakenBack:
    """Remove the turns that it added, and all that they taught. The file can be imported again."""
    return imports.take_back(db, writer, actor, id)


@_of_record.get("/conversations/import/learning")
def get_learning(db: DatabaseDep, actor: Reviewer) -> PastLearning:
    """What is left to learn from imported conversations, and what that would cost."""
    return past.state(db, actor)


@_of_record.post("/conversations/import/learning", status_code=202)
def start_learning(db: DatabaseDep, llms: LlmsDep, actor: Reviewer) -> PastLearning:
    """Have them read for corrections, behind live work."""
    return past.start(db, llms, actor)


@_of_record.delete("/conversations/import/learning")
def stop_learning(db: DatabaseDep, actor: Reviewer) -> PastLearning:
    return past.stop(db, actor)


@_of_record.get("/conversations/{conversation_id:path}")
def get_conversation(db: DatabaseDep, actor: Reviewer, conversation_id: str) -> ConversationOut:
    """A conversation with all its runs, by our id or the caller's."""
    return reading.conversation(db, actor, conversation_id)


@_of_record.get("/runs/{run_id:path}")
def get_run(db: DatabaseDep, actor: Reviewer, run_id: str) -> RunOut:
    """What was said in a run, what it was served, how it was judged and what it taught."""
    return reading.run(db, actor, run_id)


@_of_record.get("/experiences/{id}/runs", tags=["Experiences"])
def list_runs_served(
    db: DatabaseDep, actor: Reviewer, id: str, page: Annotated[PageRequest, Query()]
) -> Page[RunSummary]:
    """The runs that had this lesson in their prompt."""
    return listing.runs_served(db, actor, id, page)


@_of_record.delete("/runs/{run_id:path}")
def erase_run(db: DatabaseDep, writer: WriterDep, actor: Admin, run_id: str) -> erasure.Erased:
    """Erase a run's trace, queries, feedback, triggers and lessons. This can't be undone."""
    return erasure.erase_run(db, writer, actor, run_id)


@_of_record.delete("/conversations/{conversation_id:path}")
def erase_conversation(
    db: DatabaseDep, writer: WriterDep, actor: Admin, conversation_id: str
) -> erasure.Erased:
    """Erase a conversation's remembered turns and all its runs. This can't be undone."""
    return erasure.erase_conversation(db, writer, actor, conversation_id)


@_of_record.delete("/users/{user:path}")
def erase_user(
    db: DatabaseDep, writer: WriterDep, actor: Admin, user: str, app: str | None = None
) -> erasure.Erased:
    """Erase every run and conversation that was sent with this `user`, by any app or by one. This can't be undone."""
    return erasure.erase_user(db, writer, actor, user, app)


@_of_items.delete("/experiences/{id}", status_code=204)
def delete_experience(
    db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, purge: bool = False
) -> None:
    """Move it to the bin, from which its history can restore it. `purge` removes it for good."""
    if purge:
        unlearning.purge(db, writer, actor, id)
    else:
        editing.delete(db, writer, actor, id)


router.include_router(_of_record)
router.include_router(_of_items)
