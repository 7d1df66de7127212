"""What the tests say of the apps as they run. What-ifs, trials and stopped replays say nothing."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.record.cases import Case
from app.features.evaluation import cases
from app.features.evaluation.models import IS_LIVE, CaseResult, Replay


class LiveResult(NamedTuple):
    passed: bool
    # When the replay began.
    at: datetime
    replay_id: str


def latest_live(session: Session, workspace_id: int, before: str | None = None) -> Replay | None:
    """`before` is a replay's id."""
    live = sa.select(Replay).filter_by(workspace_id=workspace_id).where(IS_LIVE)
    live = live.where(Replay.id < before) if before else live
    return session.scalar(live.order_by(Replay.id.desc()).limit(1))


def not_run(session: Session, replay: Replay) -> int:
    """How many of today's tests it lacks."""
    had = sa.exists().where(CaseResult.replay_id == replay.id, CaseResult.case_id == Case.id)
    others = sa.select(Case).filter_by(workspace_id=replay.workspace_id).where(~had)
    return len(cases.in_suite(session, session.scalars(others.options(cases.WITHOUT_TEXT)).all()))


def of_items(
    session: Session, workspace_id: int, item_ids: Collection[str]
) -> dict[str, LiveResult]:
    """By the latest live replay. An item fails with any test and passes with all, or is left out."""
    if (live := latest_live(session, workspace_id)) is None:
        return {}
    judged = sa.select(CaseResult.case_id, CaseResult.result).filter_by(replay_id=live.id)
    results = dict(session.execute(judged.where(~CaseResult.is_outdated)).all())
    wanted, by_item = set(item_ids), defaultdict(set)
    ours = sa.select(Case).filter_by(workspace_id=workspace_id).options(cases.WITHOUT_TEXT)
    theirs = [x for x in session.scalars(ours) if not wanted.isdisjoint(x.lesson_ids)]
    for case in cases.in_suite(session, theirs):
        for id in wanted.intersection(case.lesson_ids):
            by_item[id].add(results.get(case.id))
    return {
        id: LiveResult("failed" not in seen, live.created_at, live.id)
        for id, seen in by_item.items()
        if "failed" in seen or seen == {"passed"}
    }
