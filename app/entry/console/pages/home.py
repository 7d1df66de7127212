"""Is it helping, what does it cost, and what waits for me?"""

from datetime import timedelta
from typing import Annotated

import sqlalchemy as sa
from fastapi import Query, Request, Response

from app.core.lessons import repository
from app.core.lessons.models import Lesson
from app.entry.console.addresses import go_to
from app.entry.console.forms import Form
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.access import service as access
from app.features.api.dependencies import DatabaseDep, LlmsDep, SearcherDep
from app.features.api.routing import Admin, Reviewer
from app.features.insights import report, suggesting, suggestions
from app.features.insights.models import Suggestion
from app.features.insights.schemas import InsightsRequest, PeriodFigures
from app.features.reflection import service as reflections
from app.features.reflection.models import Reflection
from app.features.reflection.schemas import ReflectionFilter
from app.features.reflection.traces import traces_of
from app.kit.clock import now

router = console_router()

FIRST_HOLDOUT_RATE = 0.2
CITED = 8


@router.get("/")
def overview(
    request: Request,
    db: DatabaseDep,
    searcher: SearcherDep,
    llms: LlmsDep,
    actor: Reviewer,
    days: Annotated[int, Query(ge=2, le=90)] = 14,
) -> Response:
    found = report.insights(db, searcher, llms, actor, InsightsRequest(days=days, period="day"))
    by_day = {figures.start: figures for figures in found.by_period}
    dates = [now().date() - timedelta(days=back) for back in reversed(range(days))]
    with db.read() as session:
        counts = {
            name: session.scalar(
                sa.select(sa.func.count()).where(
                    model.workspace_id == actor.workspace_id, model.status == status
                )
            )
            for name, model, status in (
                ("failed", Reflection, "failed"),
                ("suggestions", Suggestion, "open"),
            )
        }
        has_lessons = session.scalar(repository.in_workspace(actor).limit(1)) is not None
        measured = (
            repository.in_workspace(actor)
            .filter_by(has_tallies=True)
            .where(Lesson.verdict != "undecided")
        )
        # By the alphabet, "harms" comes first.
        decided = session.scalars(
            measured.order_by(Lesson.verdict, Lesson.updated_at.desc()).limit(6)
        ).all()
        harmful = session.scalars(sa.select(Lesson).where(*report.is_harmful(actor)).limit(6)).all()
    daily = [by_day.get(date) or PeriodFigures(app=None, start=date) for date in dates]
    return page(
        request,
        "overview",
        report=found,
        daily=daily,
        days=days,
        counts=counts,
        decided=decided,
        harmful=harmful,
        has_lessons=has_lessons,
    )


@router.post("/holdout")
def start_holdout(request: Request, db: DatabaseDep, actor: Admin) -> Response:
    access.change_rules(db, actor, {"holdout_rate": FIRST_HOLDOUT_RATE})
    return go_to(request, "/", "measuring")


@router.get("/suggestions")
def suggestion_list(request: Request, db: DatabaseDep, actor: Reviewer) -> Response:
    offered = suggestions.listed(db, actor)
    cited = Lesson.id.in_({id for item in offered for id in item.lessons[:CITED]})
    with db.read() as session:
        lessons = {x.id: x for x in session.scalars(repository.in_workspace(actor).where(cited))}
    dismissed = suggestions.listed(db, actor, dismissed=True)
    return page(request, "suggestions", suggestions=offered, lessons=lessons, dismissed=dismissed)


@router.post("/suggestions")
def look_for_suggestions(
    request: Request,
    db: DatabaseDep,
    searcher: SearcherDep,
    llms: LlmsDep,
    actor: Reviewer,
    form: Form,
) -> Response:
    wanted = suggestions.SuggestRequest.model_validate(form)
    suggesting.suggest(db, searcher, llms, actor, wanted.app or "", wanted.system_prompt)
    return go_to(request, "/suggestions", "looked")


@router.post("/suggestions/{id}")
def decide_on_suggestion(
    request: Request, db: DatabaseDep, actor: Reviewer, id: str, form: Form
) -> Response:
    decided = suggestions.decide(db, actor, id, suggestions.Decision.model_validate(form))
    return go_to(request, "/suggestions", f"suggestion_{decided.status}")


@router.get("/reflections")
def reflection_list(
    request: Request,
    db: DatabaseDep,
    llms: LlmsDep,
    actor: Reviewer,
    wanted: Annotated[ReflectionFilter, Query()],
) -> Response:
    wanted.limit = 20
    found = reflections.page_of(db, llms, actor, wanted)
    with db.read() as session:
        traces = traces_of(session, actor, [item.id for item in found.items])
    return page(request, "reflections", found=found, wanted=wanted, traces=traces)


@router.post("/reflections/{id}/retry")
def retry_reflection(
    request: Request, db: DatabaseDep, llms: LlmsDep, actor: Reviewer, id: str
) -> Response:
    reflections.retry(db, llms, actor, id)
    return go_to(request, request.state.envelope.shown_on, "queued", at=f"run-{id}")
