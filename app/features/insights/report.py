"""Is this worth what it costs? Counts are summed by the database, for each app and day."""

from collections import Counter
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons.models import Lesson
from app.core.runs.models import Retrieval, Run
from app.core.runs.usage import LlmCall
from app.core.workspaces.actor import Actor
from app.features.feedback import statistics
from app.features.insights.schemas import (
    Figures,
    Insights,
    InsightsRequest,
    Measured,
    PeriodFigures,
    Unanswered,
)
from app.features.refinement.models import Refinement
from app.features.reflection.models import Reflection
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.terms import keywords, wording_overlap

RECENT_QUESTIONS = 2000
MAX_GROUPS = 200
SAME_QUESTION = 0.6
_COUNT = sa.func.count()


def _how_many(condition: Any) -> Any:
    return sa.func.sum(sa.case((condition, 1), else_=0))


def _daily(source: Any, measures: dict[str, Any], *, part: Any = "") -> sa.Select[Any, Any, Any]:
    """`part` names the section of the figures to which the measures are added."""
    keys = [
        source.app,
        sa.func.date(source.created_at),
        sa.literal(part) if isinstance(part, str) else part,
    ]
    labelled = [key.label(f"key_{i}") for i, key in enumerate(keys)]
    return sa.select(*labelled, *(m.label(name) for name, m in measures.items())).group_by(
        "key_0", "key_1", "key_2"
    )


def _queries(workspace_id: int, since: datetime) -> Iterator[sa.Select[Any, Any, Any]]:
    def within(model: Any) -> Any:
        return (model.workspace_id == workspace_id) & (model.created_at >= since)

    outcomes = {
        "runs": _COUNT,
        "succeeded": _how_many(Run.outcome == "success"),
        "failed": _how_many(Run.outcome == "failure"),
        "disliked": _how_many(Run.disliked),
        "asked_again": _how_many(Run.asked_again),
    }
    firsts = [
        sa.func.min(column).label(column.key) for column in (Retrieval.app, Retrieval.created_at)
    ]
    served = (
        sa.select(Retrieval.run_id, *firsts, sa.func.max(Retrieval.served).label("served"))
        .where(within(Retrieval))
        .group_by(Retrieval.run_id)
        .subquery()
    )
    side = sa.case((served.c.served > 0, "with_lessons"), else_="without_lessons")
    yield _daily(served.c, outcomes, part=side).outerjoin_from(
        served, Run, (Run.workspace_id == workspace_id) & (Run.run_id == served.c.run_id)
    )
    never_retrieved = ~sa.exists().where(
        Retrieval.workspace_id == workspace_id, Retrieval.run_id == Run.run_id
    )
    yield _daily(Run, outcomes, part="without_lessons").where(within(Run), never_retrieved)

    waited = {"calls": _COUNT, "seconds": sa.func.sum(Retrieval.milliseconds) / 1000}
    yield _daily(Retrieval, waited, part="retrieval").where(within(Retrieval))
    spent = {
        "calls": _COUNT,
        "tokens": sa.func.sum(LlmCall.prompt_tokens + LlmCall.completion_tokens),
        "seconds": sa.func.sum(LlmCall.seconds),
    }
    yield _daily(LlmCall, spent, part=LlmCall.purpose).where(within(LlmCall))
    reflections = {
        "handed_in": sa.func.count(sa.distinct(sa.func.coalesce(Reflection.run_id, Reflection.id))),
        "reflected": _how_many(Reflection.status.in_(("done", "failed"))),
        "repeat_mistakes": _how_many(Reflection.is_repeat),
    }
    yield _daily(Reflection, reflections).where(within(Reflection))
    yield _daily(
        Refinement, {"answers_refined": _COUNT, "answers_improved": _how_many(Refinement.improved)}
    ).where(within(Refinement))


def _period_start(day: date, period: str) -> date:
    return {"day": day, "week": day - timedelta(days=day.weekday()), "month": day.replace(day=1)}[
        period
    ]


def _measured(session: Session, actor: Actor, app: str | None) -> Measured:
    query = sa.select(Lesson.verdict, Lesson.tallies).filter_by(
        workspace_id=actor.workspace_id, **({"app": app} if app else {})
    )
    measured = Measured()
    for verdict, tallies in session.execute(
        query.where(Lesson.has_tallies, Lesson.status != "deleted")
    ):
        setattr(measured, verdict, getattr(measured, verdict) + 1)
        found = statistics.estimate(tallies)
        if not found.uneven and found.interval != (-1, 1):
            measured.extra_successes += round(
                (found.lift or 0) * sum(tally[0] for tally in tallies.values()), 1
            )
    return measured


def _unanswered(
    session: Session, actor: Actor, since: datetime, app: str | None
) -> list[Unanswered]:
    query = sa.select(Retrieval.query).filter_by(
        workspace_id=actor.workspace_id, relevant=0, **({"app": app} if app else {})
    )
    asked = Counter(
        session.scalars(
            query.where(Retrieval.created_at >= since)
            .order_by(Retrieval.created_at.desc())
            .limit(RECENT_QUESTIONS)
        )
    )
    groups: Counter[str] = Counter()
    for question, count in asked.most_common(MAX_GROUPS):
        if len(keywords(question)) >= 2:
            groups[
                next(
                    (
                        known
                        for known in groups
                        if wording_overlap(known, question) >= SAME_QUESTION
                    ),
                    question,
                )
            ] += count
    return [
        Unanswered(question=question, count=count)
        for question, count in groups.most_common(10)
        if count > 1
    ]


def _summary(total: Figures, measured: Measured, days: int) -> str:
    cost = f"In {days} days the store spent {total.tokens:,} tokens and improved {total.answers_improved} answers."
    if not (measured.helps or measured.harms):
        return f"{cost} No lesson has a verdict yet: that takes a `holdout_rate` above 0, and outcomes."
    return (
        f"{cost} {measured.helps} lessons are shown to help and {measured.harms} to harm; "
        f"all told, about {measured.extra_successes:+.0f} successes."
    )


def insights(db: Database, actor: Actor, request: InsightsRequest) -> Insights:
    since = now() - timedelta(days=request.days)
    total = Figures()
    periods: dict[tuple[date, str | None], PeriodFigures] = {}
    with db.read() as session:
        for row in (
            row for query in _queries(actor.workspace_id, since) for row in session.execute(query)
        ):
            app, day, part, *_ = row
            if request.app not in (None, app):
                continue
            start = _period_start(date.fromisoformat(str(day)), request.period)
            for figures in (
                total,
                *(
                    periods.setdefault((start, a), PeriodFigures(app=a, start=start))
                    for a in (app, None)
                ),
            ):
                section = getattr(figures, part) if part else figures
                for name, value in list(row._asdict().items())[3:]:
                    setattr(section, name, round(getattr(section, name) + (value or 0), 3))
        measured = _measured(session, actor, request.app)
        unanswered = _unanswered(session, actor, since, request.app)
    ordered = sorted(periods.values(), key=lambda figures: (figures.start, figures.app or ""))
    return Insights(
        summary=_summary(total, measured, request.days),
        total=total,
        measured=measured,
        by_period=[figures for figures in ordered if figures.app is None],
        by_app_and_period=[figures for figures in ordered if figures.app is not None],
        questions_without_a_lesson=unanswered,
    )
