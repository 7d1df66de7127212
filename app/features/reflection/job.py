"""The background job that turns one stored trace into lessons."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

import sqlalchemy as sa
from sqlalchemy.orm import Session, undefer

from app.adapters.llm.client import Llm, LlmRefused, LlmTimeout, LlmUnavailable
from app.adapters.llm.replies import UnreadableReply
from app.core.lessons import history, repository, triggers
from app.core.lessons.models import Lesson, TriggerKind
from app.core.runs import retrievals, usage
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor, background_actor
from app.features.reflection import asking, merging
from app.features.reflection.models import Reflection
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.redaction import redact
from app.search.searcher import Searcher

MAX_UNREADABLE_REPLIES = 3
MAX_TIMEOUTS = 30


@dataclass(frozen=True)
class Reflector:
    db: Database
    searcher: Searcher
    llm: Llm
    timeout_seconds: float

    def run(self, job: Job) -> None:
        with self.db.read() as session:
            reflection = session.get(Reflection, job.subject, options=[undefer(Reflection.trace)])
            if reflection is None or reflection.trace is None or reflection.finished_at:
                return None
            actor = replace(
                background_actor(session, job.workspace_id, reflection.app),
                app_id=reflection.app_id,
            )
            queries = retrievals.served_in(
                retrievals.of_run(session, job.workspace_id, reflection.run_id or "")
            )
            served = session.scalars(
                repository.in_workspace(actor).where(Lesson.id.in_(queries))
            ).all()
        trace = Trace.from_json(reflection.trace)
        try:
            answer = self._ask(
                actor, job, reflection, *asking.question(actor, trace, reflection.outcome, served)
            )
        except (UnreadableReply, LlmRefused, LlmTimeout) as error:
            return self._fail(job, redact(str(error)))

        with self.db.read() as session:
            # The store has moved on while the model was writing.
            actor = replace(
                background_actor(session, job.workspace_id, actor.name), app_id=actor.app_id
            )
        written = answer.lessons[: actor.rules.max_lessons_per_run]
        proposals = [
            merging.propose(self.searcher, actor, reflection, trace, item) for item in written
        ]
        with self.db.write(job.workspace_id) as session:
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

    def give_up(self, job: Job) -> None:
        self._fail(job, "The job crashed again and again. The service's log has the cause.")

    def _ask(
        self, actor: Actor, job: Job, reflection: Reflection, system: str, user: str
    ) -> asking.Answer:
        unreadable = reflection.unreadable_replies
        while True:
            self._require_budget(actor, job)
            self._update(job, status="running")
            try:
                reply = self.llm.complete(
                    system,
                    user,
                    # The same words at the same temperature would likely fail the same way.
                    temperature=0.2 + 0.3 * unreadable,
                    # DeepSeek's JSON mode blanks a reply that is not JSON, so the last try goes without.
                    as_json=unreadable < MAX_UNREADABLE_REPLIES - 1,
                    seconds=self.timeout_seconds,
                )
            except LlmUnavailable as error:
                if isinstance(error, LlmTimeout):
                    # A call that times out may still be billed, so these can't go on for ever.
                    if reflection.timeouts + 1 >= MAX_TIMEOUTS:
                        raise
                    self._update(job, timeouts=reflection.timeouts + 1)
                self._wait(job, f"{error} The reflection will be tried again.", error.retry_after)
            usage.meter(self.db, actor, "reflection", reflection.id, reply)
            try:
                return asking.read(reply)
            except UnreadableReply:
                unreadable += 1
                self._update(job, unreadable_replies=unreadable)
                if unreadable >= MAX_UNREADABLE_REPLIES:
                    raise

    def _require_budget(self, actor: Actor, job: Job) -> None:
        with self.db.read() as session:
            is_spent = usage.is_budget_spent(session, actor)
        if is_spent:
            self._wait(job, usage.BUDGET_SPENT, usage.BUDGET_RECHECK_SECONDS)

    def _update(self, job: Job, **values: object) -> None:
        unfinished = sa.update(Reflection).filter_by(id=job.subject, finished_at=None)
        with self.db.write(None) as session:
            session.execute(unfinished.values(values))

    def _wait(self, job: Job, reason: str, seconds: float | None) -> NoReturn:
        self._update(job, status="queued", reason=reason)
        raise queue.Postpone(seconds)

    def _fail(self, job: Job, reason: str) -> None:
        with self.db.write(job.workspace_id) as session:
            queue.finish(session, job)
            failed = {"status": "failed", "reason": reason, "finished_at": now()}
            session.execute(sa.update(Reflection).filter_by(id=job.subject).values(failed))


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
        lesson = session.get_one(Lesson, numbered[verdict.lesson])
        if lesson.status != "active":
            continue
        with history.change(
            session, actor, lesson, "trigger", "Reflection", run_id=reflection.run_id
        ):
            kind: TriggerKind = "learned" if verdict.relevant else "counter"
            triggers.learn(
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
