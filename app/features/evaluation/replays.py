"""Starts replays, and reports on them."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge.models import Item
from app.core.providers.llms import Llms
from app.core.record import usage
from app.core.record.cases import Case
from app.core.traces import budget
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor
from app.features.evaluation import attempts, cases, judging, live_results
from app.features.evaluation.models import CaseResult, Replay
from app.features.evaluation.schemas import (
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
# An estimate reads about this many cases, evenly spread.
SAMPLED = 200
_WORST_FIRST = ("failed", "unjudged", "passed", None)


def suite(session: Session, actor: Actor) -> list[Case]:
    return cases.in_suite(
        session, session.scalars(cases.of_workspace(actor).options(cases.WITHOUT_TEXT)).all()
    )


def _estimate(
    session: Session, actor: Actor, suite: Sequence[Case], request: ReplayRequest
) -> Estimate:
    """As if the evaluator had to read every case."""
    live = {"workspace_id": actor.workspace_id, "kind": "fact", "status": "active"}
    letters = session.scalar(
        sa.select(sa.func.sum(sa.func.length(Item.search_text) // 2)).filter_by(**live)
    )
    knowledge = min((letters or 0) // 2, actor.rules.fact_token_budget) + LESSON_TOKENS
    each = knowledge * request.with_knowledge + estimate_tokens(request.system_prompt or "")
    sample = Case.id.in_([case.id for case in suite[:: len(suite) // SAMPLED or 1]])
    moments = session.scalars(sa.select(Case.moment).where(sample))
    sizes = [estimate_tokens(budget.render(Trace.from_json(moment))) for moment in moments]
    read = sum(size + min(size, judging.JUDGED_TOKENS) for size in sizes) / (len(sizes) or 1)
    tokens = len(suite) * (read + each + REPLY_TOKENS + JUDGE_TOKENS)
    return Estimate(total=len(suite), estimated_tokens=round(tokens))


def estimate(db: Database, llms: Llms, actor: Actor, request: ReplayRequest) -> Estimate:
    attempts.require_known(llms, request)
    with db.read() as session:
        return _estimate(session, actor, suite(session, actor), request)


def start(db: Database, llms: Llms, actor: Actor, request: ReplayRequest) -> ReplayOut:
    attempts.require_known(llms, request)
    with db.read() as session:
        tests = suite(session, actor)
        tokens = _estimate(session, actor, tests, request).estimated_tokens
    replay = Replay(
        id=new_id(),
        workspace_id=actor.workspace_id,
        started_by=actor.name,
        status="queued",
        estimated_tokens=tokens,
        # The job finds out whether a model that is named is another one.
        what_if=request.system_prompt is not None or not request.with_knowledge,
        **request.model_dump(exclude={"dry_run"}),
    )
    with db.write(actor.workspace_id) as session:
        session.add(replay)
        session.flush()
        left = set(session.scalars(cases.of_workspace(actor).with_only_columns(Case.id)))
        ids = sorted(left.intersection(case.id for case in tests))
        session.add_all(
            CaseResult(replay_id=replay.id, number=n, case_id=id) for n, id in enumerate(ids)
        )
        queue.enqueue(session, actor.workspace_id, "replay", replay.id)
    return get(db, actor, replay.id)


def _find(session: Session, actor: Actor, id: str) -> Replay:
    replay = session.get(Replay, id)
    if replay is None or replay.workspace_id != actor.workspace_id or replay.item_id:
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


def summary_of(session: Session, replay: Replay) -> ReplaySummary:
    kinds = sa.select(CaseResult.result, CaseResult.model, sa.func.count())
    kinds = kinds.filter_by(replay_id=replay.id).group_by(CaseResult.result, CaseResult.model)
    rows = session.execute(kinds).all()
    counts: Counter[str | None] = Counter()
    for result, _, count in rows:
        counts[result] += count
    models = {row.model for row in rows} - {None}
    figures = {name: counts[name] for name in ("passed", "failed", "unjudged")}
    told = say("Passed: {passed}. Failed: {failed}. Not judged: {unjudged}.", **figures)
    plain = (
        "id",
        "status",
        "with_knowledge",
        "what_if",
        "estimated_tokens",
        "started_by",
        "created_at",
        "finished_at",
    )
    derived = {
        "summary": sentences(replay.reason, told if rows else say("There is no case to replay.")),
        "model": ", ".join(sorted(models)) or replay.model,
        "total": counts.total(),
        "done": counts.total() - counts[None],
    }
    return ReplaySummary.model_validate(
        {name: getattr(replay, name) for name in plain} | figures | derived
    )


def page_of(db: Database, actor: Actor, wanted: PageRequest) -> Page[ReplaySummary]:
    ours = sa.select(Replay).filter_by(workspace_id=actor.workspace_id, item_id=None)
    with db.read() as session:
        found, cursor = newest_first(session, ours, Replay.id, wanted)
        return Page(items=[summary_of(session, replay) for replay in found], next_cursor=cursor)


def _compared_with(session: Session, replay: Replay) -> str | None:
    """One that is not whole would seem to have broken nothing."""
    is_whole = replay.status == "done"
    live = live_results.latest_live(session, replay.workspace_id, replay.id) if is_whole else None
    return live.id if live else None


def _not_needed(session: Session, replay: Replay) -> list[str]:
    own = sa.select(Case, CaseResult.result).join(CaseResult).filter_by(replay_id=replay.id)
    results = dict(session.execute(own.options(cases.WITHOUT_TEXT)).all())
    outcomes = defaultdict(set)
    for case, result in results.items():
        for id in case.lesson_ids:
            outcomes[id].add(result)
    lessons = cases.learned_from(session, list(results))
    return [
        id
        for id, x in sorted(lessons.items())
        if x.status == "active" and outcomes[id] == {"passed"}
    ]


def _results(session: Session, replay_id: str | None) -> dict[str, str | None]:
    """By case, the oldest first."""
    own = sa.select(Case.id, CaseResult.result).join(CaseResult).filter_by(replay_id=replay_id)
    return dict(session.execute(own.order_by(CaseResult.number)).all())


def get(db: Database, actor: Actor, id: str, worst_first: slice | None = None) -> ReplayOut:
    """With `worst_first`, only that part of its cases is listed. Among equals, what changed leads."""
    with db.read() as session:
        replay = _find(session, actor, id)
        summary, earlier = summary_of(session, replay), _compared_with(session, replay)
        results, before = _results(session, id), _results(session, earlier)
        changes = {x: (before.get(x), result) for x, result in results.items()}
        own = sa.select(Case, CaseResult).join(CaseResult).where(CaseResult.replay_id == id)
        shown = list(results)
        if worst_first:
            shown.sort(
                key=lambda x: (_WORST_FIRST.index(results[x]), before.get(x) in (None, results[x]))
            )
            own = own.where(Case.id.in_(shown := shown[worst_first]))
        rows = {case.id: (case, row) for case, row in session.execute(own)}
        return ReplayOut(
            **dict(summary),
            usage=usage.usage_of(session, id),
            compared_with=earlier,
            broke=[x for x, change in changes.items() if change == ("passed", "failed")],
            mended=[x for x, change in changes.items() if change == ("failed", "passed")],
            not_needed=[] if replay.with_knowledge else _not_needed(session, replay),
            cases=[_replayed(*rows[x], before.get(x)) for x in shown if x in rows],
        )


def _replayed(case: Case, row: CaseResult, before: str | None) -> ReplayedCase:
    moment = cases.as_moment(case)
    plain = ("case_id", "result", "step", "why", "model", "served", "had_own_example")
    about = {"request": moment.request, "expected": case.expected, "mistake": moment.recorded}
    return ReplayedCase.model_validate(
        {name: getattr(row, name) for name in plain} | about | {"before": before}
    )
