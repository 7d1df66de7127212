"""The job that carries a replay out, one case or moment a turn, so that other jobs get their turns too."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import sqlalchemy as sa

from app.adapters.llm.errors import (
    BudgetSpent,
    LlmError,
    LlmMisconfigured,
    LlmRefused,
    LlmTimeout,
    LlmUnavailable,
)
from app.core.knowledge.models import Item
from app.core.providers.llms import Llms
from app.core.record.cases import Case
from app.core.workspaces.actor import background_actor
from app.features.evaluation import cases, replays, trials
from app.features.evaluation.attempts import Replayer
from app.features.evaluation.models import CaseResult, Replay
from app.features.evaluation.planning import Planner
from app.features.evaluation.schemas import Attempt, Moment
from app.features.evaluation.serving import block_of, served_at
from app.features.serving.service import Retriever
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.messages import say, sentences
from app.kit.redaction import redact
from app.kit.text import fold

# Somebody is waiting for a replay's result, so only a trial sits an outage out.
MAX_OUTAGES = 4
# A trial asks so often each way, and warmly enough for the tries to differ.
TRIES, TRIAL_TEMPERATURE = 4, 0.7
EDITED = say("The lesson was edited during the trial.")
NO_BUDGET = say("Today's token budget is spent. Raise `daily_token_budget`, or try tomorrow.")


def _result_of(attempt: Attempt) -> str:
    return {True: "passed", False: "failed", None: "unjudged"}[attempt.acceptable]


@dataclass(frozen=True)
class ReplayRunner:
    db: Database
    retriever: Retriever
    llms: Llms
    retry_seconds: float

    def run(self, job: Job) -> None:
        with self.db.read() as session:
            if (replay := session.get(Replay, job.subject)) is None or replay.finished_at:
                return None
            actor = background_actor(session, job.workspace_id, replay.started_by)
            waiting = sa.select(CaseResult).filter_by(replay_id=replay.id, result=None)
            row = session.scalar(waiting.order_by(CaseResult.number).limit(1))
            case = session.get(Case, row.case_id) if row and row.case_id else None
            lesson = session.get_one(Item, replay.item_id) if replay.item_id else None
        replayer = Replayer(self.db, self.llms, actor, replay, TRIAL_TEMPERATURE if lesson else 0)
        if lesson and (lesson.fingerprint != replay.fingerprint or lesson.status == "deleted"):
            return self._end(job, "failed", EDITED)
        if lesson and lesson.confidential:
            return self._end(job, "failed", trials.CONFIDENTIAL)
        if lesson and replay.questions is None:
            self._plan(replayer, replay, lesson)
            raise queue.NextTurn
        if row is None:
            return self._end(job, "done")
        try:
            if lesson:
                result = self._both_ways(replayer, Moment.model_validate(row.moment), lesson)
            else:
                result = self._once(replayer, replay, case) if case else {"result": "unjudged"}
        except (LlmMisconfigured, LlmTimeout, LlmRefused) as error:
            return self._end(job, "failed", redact(str(error)))
        except LlmUnavailable as error:
            return self._wait_or_fail(job, replay, error)
        except LlmError:
            return None  # It was cancelled.
        with self.db.write(job.workspace_id) as session:
            own = sa.update(CaseResult).filter_by(replay_id=replay.id, number=row.number)
            session.execute(own.filter_by(result=None).values(result))
        self._update(replay, status="running", reason=None, outages=0)
        raise queue.NextTurn

    def _wait_or_fail(self, job: Job, replay: Replay, error: LlmUnavailable) -> None:
        if replay.item_id:
            self._update(replay, status="queued", reason=str(error))
            raise queue.Postpone(error.retry_after)
        if isinstance(error, BudgetSpent):
            return self._end(job, "failed", NO_BUDGET)
        if replay.outages + 1 >= MAX_OUTAGES:
            return self._end(job, "failed", str(error))
        reason = sentences(str(error), "It will be tried again.")
        self._update(replay, status="queued", reason=reason, outages=replay.outages + 1)
        raise queue.Postpone(error.retry_after or self.retry_seconds * 2**replay.outages)

    def give_up(self, job: Job) -> None:
        self._end(
            job, "failed", say("The job crashed again and again. The service's log has the cause.")
        )

    def _once(self, replayer: Replayer, replay: Replay, case: Case) -> dict[str, Any]:
        moment = cases.as_moment(case)
        if (replay.model or replay.provider) and not (replay.what_if or replayer.is_live(moment)):
            self._update(replay, what_if=True)
        served = served_at(self.retriever, replayer.actor, moment) if replay.with_knowledge else []
        with self.db.read() as session:
            fixes = list(cases.learned_from(session, [case]).values())
        # Only a case from the gateway has its request, and only there is anything enforced.
        enforced = [
            x
            for x in served
            if x.enforced and case.moment.get("request") and (x.check or x.id in case.lesson_ids)
        ]
        try:
            tried = replayer.attempt(
                moment,
                block_of(served, moment),
                replay.system_prompt,
                fixes=fixes,
                enforced=enforced,
            )
        except LlmRefused as error:
            return {"result": "unjudged", "why": redact(str(error)), "model": moment.model}
        return {
            "result": _result_of(tried),
            "step": tried.step,
            "why": tried.why,
            "model": moment.model,
            "served": [item.id for item in served],
            "had_own_example": any(
                x.kind == "example"
                and (x.id in case.lesson_ids or fold(x.problem) == fold(moment.request))
                for x in served
            ),
        }

    def _plan(self, replayer: Replayer, trial: Replay, lesson: Item) -> None:
        plan = Planner(self.db, self.retriever.searcher, replayer.actor, lesson).plan()
        # Without a model, what is left is the preview of the questions.
        moments = [x for x in plan.moments if x.kind == "case" or replayer.agent_for(x)]
        with self.db.write(trial.workspace_id) as session:
            own = session.get(Replay, trial.id)
            if own is None or own.finished_at or own.questions is not None:
                return
            # A run may have been erased while it was being read. The trial is then planned anew.
            if plan.still_stands(session, trial.workspace_id):
                own.status, own.questions, own.run_ids = "running", plan.questions, plan.run_ids
                session.add_all(
                    CaseResult(replay_id=own.id, number=n, moment=x.model_dump(mode="json"))
                    for n, x in enumerate(moments)
                )

    def _both_ways(self, replayer: Replayer, moment: Moment, lesson: Item) -> dict[str, Any]:
        others: list[Item] = []
        if moment.kind in ("other_case", "example"):
            # They need their own facts and lessons. An example would only give the answer away.
            served = served_at(self.retriever, replayer.actor, moment)
            others = [x for x in served if x.id != lesson.id and x.kind != "example"]
        attempt = partial(replayer.attempt, fixes=[lesson] if moment.kind == "case" else ())
        tries = 1 if moment.kind == "question" else TRIES
        block = block_of([*others, lesson], moment)
        moment.with_lesson = [first := attempt(moment, block)]
        # A neighbour that stays good needs no comparison.
        if not (moment.kind in trials.NEIGHBOURS and first.acceptable):
            moment.with_lesson += [attempt(moment, block) for _ in range(tries - 1)]
            moment.without_lesson = [
                attempt(moment, block_of(others, moment)) for _ in range(tries)
            ]
        moment.trace = None
        tried = moment.model_dump(mode="json")
        return {"result": _result_of(first), "model": moment.model, "moment": tried}

    def _update(self, replay: Replay, **values: object) -> None:
        with self.db.write(replay.workspace_id) as session:
            session.execute(
                sa.update(Replay).filter_by(id=replay.id, finished_at=None).values(values)
            )

    def _end(self, job: Job, status: str, reason: str | None = None) -> None:
        with self.db.write(job.workspace_id) as session:
            queue.finish(session, job)
            # One of a trial's runs may have been erased meanwhile.
            if (replay := session.get(Replay, job.subject)) and not replay.finished_at:
                replays.end(replay, status, reason)
                if replay.item_id and status == "done":
                    actor = background_actor(session, job.workspace_id, replay.started_by)
                    trials.conclude(session, actor, replay)
