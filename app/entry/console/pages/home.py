"""What goes wrong, whether it stays fixed, what went unanswered, what waits, and what it costs."""

from datetime import timedelta
from typing import Annotated

import sqlalchemy as sa
from fastapi import Query, Request, Response

from app.core.knowledge.models import Item
from app.core.record.models import Conversation, Run
from app.entry.console import zones
from app.entry.console.addresses import go_back
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.access import service as access
from app.features.api.dependencies import DatabaseDep, LlmsDep, MeterDep, SearcherDep
from app.features.api.routing import Admin, Reviewer
from app.features.changes import listing as changes
from app.features.evaluation import live_results, replays
from app.features.insights import suggestions, unanswered
from app.features.insights.overview import overview
from app.features.learning import past, teaching
from app.features.learning import service as reflections
from app.features.learning.models import Reflection
from app.kit.clock import now

router = console_router()

FIRST_HOLDOUT_RATE = 0.2
USUAL_DAYS = 14


@router.get("/")
def home(
    request: Request,
    db: DatabaseDep,
    searcher: SearcherDep,
    llms: LlmsDep,
    meter: MeterDep,
    actor: Reviewer,
    days: Annotated[int, Query(ge=2, le=90)] = USUAL_DAYS,
) -> Response:
    any_conversation = sa.select(Conversation.id).filter_by(workspace_id=actor.workspace_id)
    live_runs = sa.select(Run.id).filter_by(workspace_id=actor.workspace_id, imported=False)
    failed = reflections.retriable(actor).with_only_columns(sa.func.count(Reflection.id))
    seen = overview(db, searcher, llms, actor, days, zones.zone_of(request))
    # These mistakes go by their fix or their question, which the page must say.
    fixes = sa.select(Item).where(
        Item.id.in_([id for x in seen.mistakes for id in x.experiences]), Item.kind != "lesson"
    )
    gaps = unanswered.most_asked(db, searcher, actor, seen.since)
    to_answer = sa.select(Run).where(Run.id.in_([gap.typical.run_id for gap in gaps]))
    with db.read() as session:
        versions = {x.id: teaching.version_of(session, x) for x in session.scalars(to_answer).all()}
        kinds = {item.problem: item.kind for item in session.scalars(fixes)}
        has_begun = session.scalar(any_conversation.limit(1)) is not None
        is_connected = session.scalar(live_runs.order_by(Run.id.desc()).limit(1)) is not None
        not_learned = session.scalar(failed)
        live = live_results.latest_live(session, actor.workspace_id)
        latest = live and replays.summary_of(session, live)
        not_run = live_results.not_run(session, live) if live else 0
        unrecorded = meter.unrecorded_since(
            session, actor.workspace_id, now() - timedelta(days=days)
        )
    keys = access.list_apps(db, actor) if actor.can("admin") else []
    return page(
        request,
        "home",
        days=days,
        overview=seen,
        kinds=kinds,
        gaps=gaps,
        versions=versions,
        has_begun=has_begun,
        is_connected=is_connected,
        unread=past.count_unread(db, actor),
        has_provider=bool(llms.providers.all),
        has_model=bool(llms),
        apps=[key for key in keys if key.role == "app" and not key.revoked_at],
        not_learned=not_learned,
        unrecorded=unrecorded,
        unreviewed=changes.count_unreviewed(db, actor, seen.since),
        suggestions=suggestions.listed(db, actor, only_open=True),
        latest=latest,
        not_run=not_run,
    )


@router.post("/holdout")
def start_holdout(request: Request, db: DatabaseDep, actor: Admin) -> Response:
    access.change_rules(db, actor, {"holdout_rate": FIRST_HOLDOUT_RATE})
    return go_back(request, "measuring")
