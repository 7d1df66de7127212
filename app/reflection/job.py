"""The background job that turns one stored trace into lessons."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

import sqlalchemy as sa
from sqlalchemy.orm import Session, undefer

from app.access.actor import Actor, background_actor
from app.db import now
from app.experiences import history, repository, triggers
from app.experiences.models import Experience
from app.jobs import queue
from app.jobs.models import Job
from app.providers import usage
from app.providers.llm import LlmRefused, LlmTimeout, LlmUnavailable
from app.providers.replies import UnreadableReply
from app.reflection import asking, merging
from app.reflection.models import Reflection
from app.retrieval import log
from app.runtime import Runtime
from app.traces.redaction import redact
from app.traces.trace import Trace

MAX_UNREADABLE_REPLIES = 3
MAX_TIMEOUTS = 30
BUDGET_RECHECK_SECONDS = 300


def run(rt: Runtime, job: Job) -> None:
    with rt.db.read() as session:
        reflection = session.get(Reflection, job.subject, options=[undefer(Reflection.trace)])
        if reflection is None or reflection.trace is None or reflection.finished_at:
            return None
        actor = replace(
            background_actor(session, job.workspace_id, reflection.app), app_id=reflection.app_id
        )
        queries = log.served_in(log.of_run(session, job.workspace_id, reflection.run_id or ""))
        served = session.scalars(
            repository.in_workspace(actor).where(Experience.id.in_(queries))
        ).all()
    trace = Trace.from_json(reflection.trace)
    try:
        answer = _ask(
            rt, actor, job, reflection, *asking.question(actor, trace, reflection.outcome, served)
        )
    except (UnreadableReply, LlmRefused, LlmTimeout) as error:
        return _fail(rt, job, redact(str(error)))

    with rt.db.read() as session:
        # The store has moved on while the model was writing.
        actor = replace(
            background_actor(session, job.workspace_id, actor.name), app_id=actor.app_id
        )
    written = answer.lessons[: actor.rules.max_lessons_per_run]
    proposals = [merging.propose(rt, actor, reflection, trace, item) for item in written]
    with rt.db.write(job.workspace_id) as session:
        queue.finish(session, job)
        if session.get(Reflection, job.subject) is None:
            return None  # Its run was erased while the model was writing.
        spent = {*queries, *_taught_by_this_run(session, reflection)}
        findings = []
        for proposal in proposals:
            findings.append(finding := merging.keep(session, actor, proposal, trace, spent))
            spent |= {finding.id} if finding.id else set()
        _teach_triggers(
            session, actor, reflection, answer, [lesson.id for lesson in served], queries
        )
        reflection = session.get_one(Reflection, job.subject)
        reflection.findings = [finding.model_dump() for finding in findings]
        repeats = any(finding.id and finding.result != "created" for finding in findings)
        reflection.is_repeat = repeats and reflection.outcome != "success"
        reflection.status, reflection.finished_at = "done", now()
        reflection.reason = _summary([f.reason for f in findings if f.reason], len(findings))
    return None


def _ask(
    rt: Runtime, actor: Actor, job: Job, reflection: Reflection, system: str, user: str
) -> asking.Answer:
    llm = rt.llm("reflector")
    assert llm, "without an LLM this kind of job is not taken from the queue"
    unreadable = reflection.unreadable_replies
    while True:
        _require_budget(rt, actor, job)
        _update(rt, job, status="running")
        try:
            reply = llm.complete(
                system,
                user,
                # The same words at the same temperature would likely fail the same way.
                temperature=0.2 + 0.3 * unreadable,
                # DeepSeek's JSON mode blanks a reply that is not JSON, so the last try goes without.
                as_json=unreadable < MAX_UNREADABLE_REPLIES - 1,
                seconds=rt.settings.llm_timeout_seconds,
            )
        except LlmUnavailable as error:
            if isinstance(error, LlmTimeout):
                # A call that times out may still be billed, so these can't go on for ever.
                if reflection.timeouts + 1 >= MAX_TIMEOUTS:
                    raise
                _update(rt, job, timeouts=reflection.timeouts + 1)
            _wait(rt, job, f"{error} The reflection will be tried again.", error.retry_after)
        usage.meter(rt.db, actor, "reflection", reflection.id, reply)
        try:
            return asking.read(reply)
        except UnreadableReply:
            unreadable += 1
            _update(rt, job, unreadable_replies=unreadable)
            if unreadable >= MAX_UNREADABLE_REPLIES:
                raise


def _require_budget(rt: Runtime, actor: Actor, job: Job) -> None:
    midnight = now().replace(hour=0, minute=0, second=0, microsecond=0)
    with rt.db.read() as session:
        spent = usage.tokens_since(session, actor.workspace_id, "reflection", midnight)
    if spent >= actor.rules.daily_token_budget:
        reason = "Today's token budget is spent. It waits for midnight UTC, or a higher `daily_token_budget`."
        _wait(rt, job, reason, BUDGET_RECHECK_SECONDS)


def _update(rt: Runtime, job: Job, **values: object) -> None:
    unfinished = sa.update(Reflection).filter_by(id=job.subject, finished_at=None)
    with rt.db.write(None) as session:
        session.execute(unfinished.values(values))


def _wait(rt: Runtime, job: Job, reason: str, seconds: float | None) -> NoReturn:
    _update(rt, job, status="queued", reason=reason)
    raise queue.Postpone(seconds)


def _fail(rt: Runtime, job: Job, reason: str) -> None:
    with rt.db.write(job.workspace_id) as session:
        queue.finish(session, job)
        failed = {"status": "failed", "reason": reason, "finished_at": now()}
        session.execute(sa.update(Reflection).filter_by(id=job.subject).values(failed))


def give_up(rt: Runtime, job: Job) -> None:
    _fail(rt, job, "The job crashed again and again. The service's log has the cause.")


def _taught_by_this_run(session: Session, reflection: Reflection) -> set[str]:
    if not reflection.run_id:
        return set()
    same_run = sa.select(Reflection.findings).filter_by(
        workspace_id=reflection.workspace_id, run_id=reflection.run_id
    )
    return {
        finding["id"]
        for findings in session.scalars(same_run)
        for finding in findings
        if finding["id"]
    }


def _teach_triggers(
    session: Session,
    actor: Actor,
    reflection: Reflection,
    answer: asking.Answer,
    served: Sequence[str],
    queries: dict[str, str],
) -> None:
    numbered = dict(enumerate(served, 1))
    for verdict in answer.served:
        if verdict.lesson not in numbered or (verdict.relevant and reflection.outcome != "success"):
            continue
        lesson = session.get_one(Experience, numbered[verdict.lesson])
        if lesson.status != "active":
            continue
        with history.change(
            session, actor, lesson, "trigger", "Reflection", run_id=reflection.run_id
        ):
            kind: triggers.Kind = "learned" if verdict.relevant else "counter"
            triggers.add(
                lesson,
                queries[lesson.id],
                kind,
                cap=actor.rules.max_triggers,
                run_id=reflection.run_id,
            )


def _summary(dropped: list[str], written: int) -> str:
    if not written:
        return "The model found nothing to learn."
    return " ".join(
        [f"Kept {written - len(dropped)} of {written}.", *(f"Dropped: {why}" for why in dropped)]
    )
