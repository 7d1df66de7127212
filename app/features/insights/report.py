"""Is this worth what it costs? Counts are summed by the database, for each app and day."""

from collections.abc import Iterator
from datetime import date, datetime, timedelta
from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge import repository
from app.core.knowledge.models import Item
from app.core.providers.llms import Llms
from app.core.record.gateway_usage import GatewayUsage
from app.core.record.models import Run
from app.core.record.retrievals import Retrieval, Serving
from app.core.record.usage import LlmCall
from app.core.workspaces.actor import Actor
from app.features.feedback import experiments, statistics
from app.features.feedback.effect import Overall, overall_effect
from app.features.insights import mistakes, unanswered
from app.features.insights.schemas import (
    Figures,
    InputTokens,
    Insights,
    InsightsRequest,
    Measured,
    PeriodFigures,
    Unanswered,
)
from app.features.learning import service as reflections
from app.features.learning.models import Reflection
from app.features.refinement.models import Refinement
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.messages import say, sentences
from app.search.searcher import Searcher

_COUNT = sa.func.count()


def _verdict(overall: Overall) -> str:
    given = round(100 * overall.shown_succeeded / overall.shown)
    without = min(max(given - round(100 * (overall.lift or 0)), 0), 100)
    rates = say(
        "{given} of 100 conversations go well with them, and {without} without.",
        given=given,
        without=without,
    )
    return (
        say("Lessons help: {rates}", rates=rates)
        if overall.verdict == "helps"
        else say("Lessons do harm: {rates}", rates=rates)
    )


def _what_is_missing(overall: Overall, *, is_measuring: bool) -> str:
    if not is_measuring:
        return say(
            "Nobody knows yet whether lessons help: "
            "that takes a holdout, which keeps them from a share of conversations."
        )
    if overall.uneven:
        return say(
            "Whether lessons help can't be told: outcomes are reported more often on one side of the holdout."
        )
    if not overall.shown + overall.withheld:
        return say("No conversation has matched a lesson since the holdout began.")
    if not overall.has_outcomes:
        return say("Whether lessons help can't be told yet: no rating or complaint has come in.")
    return say(
        "It is too early to say whether lessons help: roughly {more:,} more conversations "
        "with a lesson would show a difference of {lift} in 100.",
        more=overall.more_needed,
        lift=round(100 * (overall.detectable or 0)),
    )


def headline(overall: Overall, harmful: int, *, is_measuring: bool) -> str:
    is_decided = overall.verdict != "undecided"
    finding = (
        _verdict(overall) if is_decided else _what_is_missing(overall, is_measuring=is_measuring)
    )
    harm = say("Lessons withdrawn because they harm: {count}.", count=harmful)
    return sentences(finding, harm if harmful else None)


def _total(column: Any) -> Any:
    """PostgreSQL would give a decimal."""
    return sa.cast(sa.func.coalesce(sa.func.sum(column), 0), sa.BigInteger)


_INPUT = {
    "tokens": _total(GatewayUsage.input_tokens),
    "cached": _total(GatewayUsage.cached_tokens),
    "added": _total(GatewayUsage.added_tokens),
}


def _how_many(condition: Any) -> Any:
    return sa.func.sum(sa.case((condition, 1), else_=0))


def _daily(
    source: Any, measures: dict[str, Any], *, part: Any = "", day: Any = None
) -> sa.Select[Any, Any, Any]:
    """`part` names the section of the figures to which the measures are added."""
    keys = [
        source.app,
        sa.func.date(source.created_at) if day is None else day,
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
    was_served = sa.exists().where(Serving.run_id == Run.id)
    side = sa.case((was_served, "with_lessons"), else_="without_lessons")
    # A report without ids may be the other half of a retrieval without ids, which counts already.
    yield _daily(Run, outcomes, part=side).where(within(Run), Run.name.is_not(None), ~Run.imported)

    waited = {"calls": _COUNT, "seconds": sa.func.sum(Retrieval.milliseconds) / 1000}
    yield _daily(Retrieval, waited, part="retrieval").where(within(Retrieval))
    spent = {
        "calls": _COUNT,
        "tokens": sa.func.sum(LlmCall.prompt_tokens + LlmCall.completion_tokens),
        "seconds": sa.func.sum(LlmCall.seconds),
    }
    yield _daily(LlmCall, spent, part=LlmCall.purpose).where(within(LlmCall))
    yield _daily(Run, {"handed_in": _COUNT}).where(within(Run), Run.has_trace, ~Run.imported)
    reflections = {
        "reflected": _how_many(Reflection.status.in_(("done", "failed"))),
        "repeat_mistakes": _how_many(Reflection.is_repeat),
    }
    is_traffic = ~Reflection.run.has(Run.imported == sa.true())
    yield _daily(Reflection, reflections).where(within(Reflection), is_traffic)
    yield _daily(
        Refinement, {"answers_refined": _COUNT, "answers_improved": _how_many(Refinement.improved)}
    ).where(within(Refinement))
    used = GatewayUsage.workspace_id == workspace_id, GatewayUsage.day >= str(since.date())
    yield _daily(GatewayUsage, _INPUT, part="input", day=GatewayUsage.day).where(*used)
    lost = {"unrecorded": _total(GatewayUsage.unrecorded)}
    yield _daily(GatewayUsage, lost, day=GatewayUsage.day).where(*used)


def input_of_key(db: Database, app_id: str, days: int) -> InputTokens:
    since = str((now() - timedelta(days=days)).date())
    sums = sa.select(*(measure.label(name) for name, measure in _INPUT.items()))
    with db.read() as session:
        row = session.execute(sums.where(GatewayUsage.app_id == app_id, GatewayUsage.day >= since))
        return InputTokens(**row.one()._asdict())


def _period_start(day: date, period: str) -> date:
    return {"day": day, "week": day - timedelta(days=day.weekday()), "month": day.replace(day=1)}[
        period
    ]


def _measured(session: Session, actor: Actor, app: str | None) -> Measured:
    measured = Measured(overall=overall_effect(session, actor))
    ours = sa.select(Item.id).filter_by(
        workspace_id=actor.workspace_id, **({"app": app} if app else {})
    )
    ours = ours.where(Item.has_tallies, Item.status != "deleted")
    rows = session.execute(ours.add_columns(Item.experiment, Item.verdict, Item.tallies)).all()
    by_experiment = experiments.counts_of(session, {(x.id, x.experiment): x.tallies for x in rows})
    for id, experiment, verdict, _ in rows:
        setattr(measured, verdict, getattr(measured, verdict) + 1)
        counts = by_experiment[id, experiment]
        counted = statistics.comparable(counts.tallies, counts.entered)
        found = statistics.estimate(counts.tallies, counts.entered)
        if not found.uneven and found.interval != (-1, 1):
            measured.extra_successes += round(
                (found.lift or 0) * statistics.totals(counted, 1)[0], 1
            )
    if (overall := measured.overall).verdict != "undecided" and not app:
        measured.extra_successes = round((overall.lift or 0) * overall.shown, 1)
    return measured


def _summary(total: Figures, measured: Measured, days: int) -> str:
    cost = f"In {days} days the store spent {total.tokens:,} tokens and improved {total.answers_improved} answers."
    if not (measured.helps or measured.harms):
        return f"{cost} No single lesson has a verdict yet."
    return (
        f"{cost} {measured.helps} lessons are shown to help and {measured.harms} to harm; "
        f"all told, about {measured.extra_successes:+.0f} successes."
    )


def headline_for(session: Session, actor: Actor, overall: Overall) -> str:
    # Those that were withdrawn for harm, and that a reviewer has yet to decide on.
    harmful = repository.for_review(actor).filter_by(verdict="harms")
    count = session.scalar(harmful.with_only_columns(sa.func.count(Item.id))) or 0
    return headline(overall, count, is_measuring=bool(actor.rules.holdout_rate))


def insights(
    db: Database, searcher: Searcher, llms: Llms, actor: Actor, request: InsightsRequest
) -> Insights:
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
        stopped = reflections.why_stopped(session, actor, llms)
        opening = headline_for(session, actor, measured.overall)
    ordered = sorted(periods.values(), key=lambda figures: (figures.start, figures.app or ""))
    gaps = unanswered.most_asked(db, searcher, actor, since, request.app)
    return Insights(
        headline=opening,
        summary=f"{opening} {_summary(total, measured, request.days)}",
        learning_stopped=stopped,
        mistakes=mistakes.most_frequent(db, searcher, actor, since, request.app),
        total=total,
        measured=measured,
        by_period=[figures for figures in ordered if figures.app is None],
        by_app_and_period=[figures for figures in ordered if figures.app is not None],
        questions_without_a_lesson=[
            Unanswered(question=x.typical.question, count=x.people, human_reply=x.human_reply)
            for x in gaps
        ],
    )
