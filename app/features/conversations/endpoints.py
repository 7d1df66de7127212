from typing import Annotated

from fastapi import Query

from app.features.api.dependencies import DatabaseDep
from app.features.api.routing import Reviewer, api_router
from app.features.conversations import listing, reading
from app.features.conversations.schemas import (
    ConversationFilter,
    ConversationOut,
    ConversationSummary,
    RunOut,
    RunSummary,
)
from app.kit.paging import Page, PageRequest

router = api_router("Conversations")


@router.get("/conversations")
def list_conversations(
    db: DatabaseDep, actor: Reviewer, wanted: Annotated[ConversationFilter, Query()]
) -> Page[ConversationSummary]:
    """Newest first. `q` finds words of any turn, in Chinese too."""
    return listing.conversations(db, actor, wanted)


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
