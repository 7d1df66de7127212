from typing import Annotated

from fastapi import Query

from app.insights import report, suggesting, suggestions
from app.insights.schemas import Insights, InsightsRequest
from app.insights.suggestions import Decision, SuggestionOut, SuggestRequest
from app.paging import Page
from app.web.routing import Reviewer, Rt, api_router

router = api_router("Insights")


@router.get("/insights")
def get_insights(rt: Rt, actor: Reviewer, wanted: Annotated[InsightsRequest, Query()]) -> Insights:
    """What the store did for each app, and what it cost."""
    return report.insights(rt.db, actor, wanted)


@router.get("/suggestions")
def list_suggestions(rt: Rt, actor: Reviewer) -> Page[SuggestionOut]:
    return Page(items=suggestions.listed(rt.db, actor))


@router.post("/suggestions")
def make_suggestions(rt: Rt, actor: Reviewer, body: SuggestRequest) -> Page[SuggestionOut]:
    """Look for recurring mistakes and complaints now. The schedule does so daily."""
    suggesting.suggest(rt, actor, body.app or "", body.system_prompt)
    return Page(items=suggestions.listed(rt.db, actor))


@router.patch("/suggestions/{id}")
def decide_on_suggestion(rt: Rt, actor: Reviewer, id: str, body: Decision) -> SuggestionOut:
    return suggestions.decide(rt.db, actor, id, body)
