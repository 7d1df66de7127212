"""What an owner sees first each day. It leaves out the costly figures of the whole report."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.providers.llms import Llms
from app.core.record import observations, past
from app.core.record.models import Conversation, Run
from app.core.record.usage import LlmCall
from app.core.workspaces.actor import Actor
from app.features.feedback.effect import Overall, overall_effect
from app.features.insights import mistakes, report
from app.features.insights.schemas import Mistake
from app.features.learning import service as reflections
from app.kit.clock import now
from app.kit.database.engine import Database
from app.search.searcher import Searcher


@dataclass(frozen=True)
class Overview:
    # The start of the first day. All but the holdout's figures count from here.
    since: datetime
    # Those of the period, and older ones that were imported in it, whose mistakes are listed too.
    conversations: int
    failed: int
    has_older: bool
    # Every day of the period, the oldest first.
    tokens_by_day: dict[date, int]
    learning_stopped: str | None
    # How often a run on an item's subject kept to it, and how often not.
    followed: int
    missed: int
    overall: Overall
    headline: str
    mistakes: list[Mistake]


def overview(
    db: Database, searcher: Searcher, llms: Llms, actor: Actor, days: int, zone: tzinfo = UTC
) -> Overview:
    """For today and the days before it, as they fall in that time zone."""
    today = now().astimezone(zone).date()
    dates = [today - timedelta(days=back) for back in reversed(range(days))]
    since = _start_of(dates[0], zone)
    is_older = Conversation.updated_at < since
    imported = sa.select(Run.conversation_id).where(past.imported_since(actor.workspace_id, since))
    count, has_failed = sa.func.count(), Conversation.outcome == "failure"
    counts = sa.select(count, count.filter(has_failed), count.filter(is_older)).where(
        Conversation.workspace_id == actor.workspace_id, ~is_older | Conversation.id.in_(imported)
    )
    with db.read() as session:
        conversations, failed, older = session.execute(counts).one()
        tokens = {day: _tokens_on(session, actor, day, zone) for day in dates}
        stopped = reflections.why_stopped(session, actor, llms)
        seen = observations.totals(session, actor.workspace_id, since)
        overall = overall_effect(session, actor)
        headline = report.headline_for(session, actor, overall)
    return Overview(
        since=since,
        conversations=conversations,
        failed=failed,
        has_older=bool(older),
        tokens_by_day=tokens,
        learning_stopped=stopped,
        followed=seen["followed"] + seen["stopped"],
        missed=seen["missed"],
        overall=overall,
        headline=headline,
        mistakes=mistakes.most_frequent(db, searcher, actor, since),
    )


def _start_of(day: date, zone: tzinfo) -> datetime:
    return datetime.combine(day, time.min, zone).astimezone(UTC)


def _tokens_on(session: Session, actor: Actor, day: date, zone: tzinfo) -> int:
    spent = sa.select(sa.func.sum(LlmCall.prompt_tokens + LlmCall.completion_tokens)).where(
        LlmCall.workspace_id == actor.workspace_id,
        LlmCall.created_at >= _start_of(day, zone),
        LlmCall.created_at < _start_of(day + timedelta(days=1), zone),
    )
    return session.scalar(spent) or 0
