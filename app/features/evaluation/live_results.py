"""What the tests say of the apps as they run. What-ifs, trials and stopped replays say nothing."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.record.cases import Case
from app.features.evaluation import cases
from app.features.evaluation.models import IS_LIVE, CaseResult, Replay


class LiveResult(NamedTuple):
    passed: bool
    # When the replay began: the newest in which a test failed, or else the oldest that is relied on.
    at: datetime
    replay_id: str


def latest_live(session: Session, workspace_id: int, before: str | None = None) -> Replay | None:
    """`before` is a replay's id."""
    live = sa.select(Replay).filter_by(workspace_id=workspace_id).where(IS_LIVE)
    live = live.where(Replay.id < before) if before else live
    return session.scalar(live.order_by(Replay.id.desc()).limit(1))


def _of_cases(session: Session, ids: Sequence[str]) -> dict[str | None, LiveResult]:
    """Without those whose newest live result is not known."""
    found = {}
    for at in range(0, len(ids), cases.IDS_AT_ONCE):
        newest = (
            sa.select(CaseResult.case_id, sa.func.max(Replay.id))
            .join(Replay)
            .where(IS_LIVE, CaseResult.case_id.in_(ids[at : at + cases.IDS_AT_ONCE]))
            .group_by(CaseResult.case_id)
            .subquery()
        )
        rows = (
            sa.select(CaseResult.case_id, CaseResult.result, Replay.created_at, Replay.id)
            .join(Replay)
            .join(newest, (newest.c[0] == CaseResult.case_id) & (newest.c[1] == Replay.id))
            .where(CaseResult.result.in_(("passed", "failed")), ~CaseResult.is_outdated)
        )
        for id, result, began, replay_id in session.execute(rows):
            found[id] = LiveResult(result == "passed", began, replay_id)
    return found


def of_items(
    session: Session, workspace_id: int, item_ids: Collection[str]
) -> dict[str, LiveResult]:
    """An item fails with any of its tests, and passes with all. Otherwise it is left out."""
    wanted = set(item_ids)
    ours = sa.select(Case).filter_by(workspace_id=workspace_id).options(cases.WITHOUT_TEXT)
    theirs = [x for x in session.scalars(ours) if not wanted.isdisjoint(x.lesson_ids)]
    suite = cases.in_suite(session, theirs)
    known = _of_cases(session, [case.id for case in suite])
    by_item = defaultdict(list)
    for case in suite:
        for id in wanted.intersection(case.lesson_ids):
            by_item[id].append(known.get(case.id))
    found = {}
    for id, results in by_item.items():
        if failed := [x for x in results if x and not x.passed]:
            found[id] = max(failed)
        elif all(results):
            found[id] = min(filter(None, results))
    return found
