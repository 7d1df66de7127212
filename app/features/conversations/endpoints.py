from typing import Annotated

from fastapi import Query

from app.features.api.dependencies import DatabaseDep, LlmsDep
from app.features.api.routing import Reviewer, api_router, raw_body
from app.features.api.uploads import UploadedFile
from app.features.conversations import importing, listing, reading
from app.features.conversations.importing import ConversationReport, ImportOptions
from app.features.conversations.schemas import (
    ConversationFilter,
    ConversationOut,
    ConversationSummary,
    RunOut,
    RunSummary,
)
from app.features.hearing import past
from app.features.hearing.past import PastLearning
from app.kit.paging import Page, PageRequest

router = api_router("Conversations")

_EXAMPLE = (
    "conversation_id,input,output\nc1,When is my refund due?,In 30 days.\nc1,It is 14 days,Sorry.\n"
)


@router.get("/conversations")
def list_conversations(
    db: DatabaseDep, actor: Reviewer, wanted: Annotated[ConversationFilter, Query()]
) -> Page[ConversationSummary]:
    """Newest first. `q` finds words of any turn, in Chinese too."""
    return listing.conversations(db, actor, wanted)


@router.post("/conversations/import", openapi_extra=raw_body("text/csv", _EXAMPLE))
def import_conversations(
    db: DatabaseDep, actor: Reviewer, file: UploadedFile, options: Annotated[ImportOptions, Query()]
) -> ConversationReport:
    """JSONL of messages, or a CSV or xlsx with one message or one exchange to a row. No model is called."""
    report = ConversationReport()
    for _ in importing.import_file(db, actor, file, options, report):
        pass
    report.learning = past.state(db, actor)
    return report


@router.get("/conversations/import/learning")
def get_learning(db: DatabaseDep, actor: Reviewer) -> PastLearning:
    """What is left to learn from imported conversations, and what that would cost."""
    return past.state(db, actor)


@router.post("/conversations/import/learning", status_code=202)
def start_learning(db: DatabaseDep, llms: LlmsDep, actor: Reviewer) -> PastLearning:
    """Have them read for corrections, behind live work."""
    return past.start(db, llms, actor)


@router.delete("/conversations/import/learning")
def stop_learning(db: DatabaseDep, actor: Reviewer) -> PastLearning:
    return past.stop(db, actor)


@router.get("/conversations/{conversation_id:path}")
def get_conversation(db: DatabaseDep, actor: Reviewer, conversation_id: str) -> ConversationOut:
    """A conversation with all its runs, by our id or the caller's."""
    return reading.conversation(db, actor, conversation_id)


@router.get("/runs/{run_id:path}")
def get_run(db: DatabaseDep, actor: Reviewer, run_id: str) -> RunOut:
    """What was said in a run, what it was served, how it was judged and what it taught."""
    return reading.run(db, actor, run_id)


@router.get("/experiences/{id}/runs", tags=["Experiences"])
def list_runs_served(
    db: DatabaseDep, actor: Reviewer, id: str, page: Annotated[PageRequest, Query()]
) -> Page[RunSummary]:
    """The runs that had this lesson in their prompt."""
    return listing.runs_served(db, actor, id, page)
