"""Starts replays, and reports on them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons.models import Lesson
from app.core.providers.llms import Llms
from app.core.runs import usage
from app.core.runs.cases import Case
from app.core.traces import budget
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor
from app.features.trials import attempts, cases
from app.features.trials.models import CaseResult, Replay
from app.features.trials.replay_schemas import (
    Estimate,
    ReplayedCase,
    ReplayOut,
    ReplayRequest,
    ReplaySummary,
)
from app.kit.clock import new_id, now
from app.kit.database.engine import Database
from app.kit.errors import NotFound
from app.kit.jobs import queue
from app.kit.messages import say, sentences
from app.kit.paging import Page, PageRequest, newest_first
from app.kit.text import estimate_tokens

# What a case takes besides its own text and the facts.
LESSON_TOKENS, REPLY_TOKENS, JUDGE_TOKENS = 300, 150, 450


def _suite(session: Session, actor: Actor) -> list[Case]:
    return cases.in_suite(session, session.scalars(cases.of_workspace(actor)).all())


def _estimate(
    session: Session, actor: Actor, suite: Sequence[Case], request: ReplayRequest
) -> Estimate:
    """As if the evaluator had to read every case."""
    live = {"workspace_id": actor.workspace_id, "kind": "fact", "status": "active"}
    letters = session.scalar(
        sa.select(sa.func.sum(sa.func.length(Lesson.problem))).filter_by(**live)
    )
    knowledge = min((letters or 0) // 2, actor.rules.fact_token_budget) + LESSON_TOKENS
    each = knowledge * request.with_knowledge + estimate_tokens(request.system_prompt or "")
    sizes = [estimate_tokens(budget.render(Trace.from_json(case.moment))) for case in suite]
    judged = sum(min(size, attempts.JUDGED_TOKENS) + JUDGE_TOKENS for size in sizes)
    return Estimate(
        total=len(suite), estimated_tokens=sum(sizes) + len(suite) * (each + REPLY_TOKENS) + judged
    )


def estimate(db: Database, llms: Llms, actor: Actor, request: ReplayRequest) -> Estimate:
    attempts.require_known(llms, request)
    with db.read() as session:
        return _estimate(session, actor, _suite(session, actor), request)


def start(db: Database, llms: Llms, actor: Actor, request: ReplayRequest) -> ReplayOut:
    attempts.require_known(llms, request)
    with db.read() as session:
        suite = _suite(session, actor)
        tokens = _estimate(session, actor, suite, request).estimated_tokens
    replay = Replay(
        id=new_id(),
        workspace_id=actor.workspace_id,
        started_by=actor.name,
        status="queued",
        estimated_tokens=tokens,
        **request.model_dump(exclude={"dry_run"}),
    )
    with db.write(actor.workspace_id) as session:
        session.add(replay)
        session.flush()
        left = set(session.scalars(cases.of_workspace(actor).with_only_columns(Case.id)))
        session.add_all(
            CaseResult(replay_id=replay.id, case_id=x.id) for x in suite if x.id in left
        )
        queue.enqueue(session, actor.workspace_id, "replay", replay.id)
    return get(db, actor, replay.id)


def _find(session: Session, actor: Actor, id: str) -> Replay:
    replay = session.get(Replay, id)
    if replay is None or replay.workspace_id != actor.workspace_id:
        raise NotFound("There is no such replay.", "List them with GET /replays.", field="id")
    return replay


def end(replay: Replay, status: str, reason: str | None = None) -> None:
    if not replay.finished_at:
        replay.status, replay.reason = status, reason
        replay.finished_at, replay.system_prompt = now(), None


def cancel(db: Database, actor: Actor, id: str) -> ReplayOut:
    with db.write(actor.workspace_id) as session:
        end(_find(session, actor, id), "cancelled", attempts.CANCELLED)
    return get(db, actor, id)


def _summary(session: Session, replay: Replay) -> ReplaySummary:
    rows = session.execute(
        sa.select(CaseResult.result, CaseResult.model).filter_by(replay_id=replay.id)
    ).all()
    counts, models = Counter(row.result for row in rows), {row.model for row in rows} - {None}
    figures = {name: counts[name] for name in ("passed", "failed", "unjudged")}
    told = say("Passed: {passed}. Failed: {failed}. Not judged: {unjudged}.", **figures)
    plain = (
        "id",
        "status",
        "with_knowledge",
        "estimated_tokens",
        "started_by",
        "created_at",
        "finished_at",
    )
    derived = {
        "summary": sentences(replay.reason, told if rows else say("There is no case to replay.")),
        "model": ", ".join(sorted(models)) or replay.model,
        "total": len(rows),
        "done": len(rows) - counts[None],
    }
    return ReplaySummary.model_validate(
        {name: getattr(replay, name) for name in plain} | figures | derived
    )


def page_of(db: Database, actor: Actor, wanted: PageRequest) -> Page[ReplaySummary]:
    ours = sa.select(Replay).filter_by(workspace_id=actor.workspace_id)
    with db.read() as session:
        found, cursor = newest_first(session, ours, Replay.id, wanted)
        return Page(items=[_summary(session, replay) for replay in found], next_cursor=cursor)


def _one_before(session: Session, replay: Replay) -> str | None:
    alike = sa.select(Replay.id).filter_by(
        workspace_id=replay.workspace_id, with_knowledge=replay.with_knowledge, status="done"
    )
    return session.scalar(alike.where(Replay.id < replay.id).order_by(Replay.id.desc()).limit(1))


def _not_needed(session: Session, results: Mapping[Case, CaseResult]) -> list[str]:
    outcomes = defaultdict(set)
    for case, row in results.items():
        for id in case.lesson_ids:
            outcomes[id].add(row.result)
    lessons = cases.learned_from(session, list(results))
    return [
        id
        for id, x in sorted(lessons.items())
        if x.status == "active" and outcomes[id] == {"passed"}
    ]


def get(db: Database, actor: Actor, id: str) -> ReplayOut:
    with db.read() as session:
        replay = _find(session, actor, id)
        summary, earlier = _summary(session, replay), _one_before(session, replay)
        own = sa.select(Case, CaseResult).join(CaseResult).where(CaseResult.replay_id == id)
        results = dict(session.execute(own.order_by(Case.id)).all())
        then = sa.select(CaseResult.case_id, CaseResult.result).filter_by(replay_id=earlier)
        before = dict(session.execute(then).all())
        listed = [_replayed(case, row, before.get(case.id)) for case, row in results.items()]
        return ReplayOut(
            **dict(summary),
            usage=usage.usage_of(session, id),
            compared_with=earlier,
            broke=[x.case_id for x in listed if (x.before, x.result) == ("passed", "failed")],
            mended=[x.case_id for x in listed if (x.before, x.result) == ("failed", "passed")],
            not_needed=[] if replay.with_knowledge else _not_needed(session, results),
            cases=listed,
        )


def _replayed(case: Case, row: CaseResult, before: str | None) -> ReplayedCase:
    moment = cases.as_moment(case)
    plain = ("case_id", "result", "step", "why", "model", "served", "had_own_example")
    about = {"request": moment.request, "expected": case.expected, "mistake": moment.recorded}
    return ReplayedCase.model_validate(
        {name: getattr(row, name) for name in plain} | about | {"before": before}
    )
