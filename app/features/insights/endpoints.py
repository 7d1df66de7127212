from typing import Annotated

from fastapi import Query

from app.features.api.dependencies import DatabaseDep, LlmsDep, SearcherDep
from app.features.api.routing import Reviewer, api_router
from app.features.insights import report, suggesting, suggestions
from app.features.insights.schemas import Insights, InsightsRequest
from app.features.insights.suggestions import Decision, SuggestionOut, SuggestRequest
from app.kit.paging import Page

router = api_router("Insights")


@router.get("/insights")
def get_insights(
    db: DatabaseDep,
    searcher: SearcherDep,
    llms: LlmsDep,
    actor: Reviewer,
    wanted: Annotated[InsightsRequest, Query()],
) -> Insights:
    """The most frequent mistakes, what the store did for each app, and what it cost."""
    return report.insights(db, searcher, llms, actor, wanted)


@router.get("/suggestions")
def list_suggestions(db: DatabaseDep, actor: Reviewer) -> Page[SuggestionOut]:
    return Page(items=suggestions.listed(db, actor))


@router.post("/suggestions")
def make_suggestions(
    db: DatabaseDep, searcher: SearcherDep, llms: LlmsDep, actor: Reviewer, body: SuggestRequest
) -> Page[SuggestionOut]:
    """Look for recurring mistakes and complaints now. The schedule does so daily."""
    suggesting.suggest(db, searcher, llms, actor, body.app or "", body.system_prompt)
    return Page(items=suggestions.listed(db, actor))


@router.patch("/suggestions/{id}")
def decide_on_suggestion(
    db: DatabaseDep, actor: Reviewer, id: str, body: Decision
) -> SuggestionOut:
    return suggestions.decide(db, actor, id, body)
