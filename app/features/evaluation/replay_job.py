"""The job that carries a replay out, one case a turn, so that other jobs get their turns too."""

from dataclasses import dataclass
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
from app.core.providers.llms import Llms
from app.core.record.cases import Case
from app.core.workspaces.actor import Actor, background_actor
from app.features.evaluation import attempts, cases, replays
from app.features.evaluation.attempts import Replayer
from app.features.evaluation.models import CaseResult, Replay
from app.features.evaluation.serving import served_at
from app.features.serving.service import Retriever
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.messages import say, sentences
from app.kit.redaction import redact
from app.kit.text import fold

# Somebody is waiting for the result, so a replay does not sit an outage out.
MAX_OUTAGES = 4
NO_JUDGE = say("It is neither the expected answer nor the old mistake, and no evaluator judged it.")
NO_BUDGET = say("Today's token budget is spent. Raise `daily_token_budget`, or try tomorrow.")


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
            waiting = sa.select(Case).join(CaseResult).filter_by(replay_id=replay.id, result=None)
            case = session.scalar(waiting.order_by(Case.id).limit(1))
        if case is None:
            return self._end(job, "done")
        try:
            result = self._result(actor, replay, case)
        except BudgetSpent:
            return self._end(job, "failed", NO_BUDGET)
        except (LlmMisconfigured, LlmTimeout) as error:
            return self._end(job, "failed", str(error))
        except LlmUnavailable as error:
            if replay.outages + 1 >= MAX_OUTAGES:
                return self._end(job, "failed", str(error))
            reason = sentences(str(error), "It will be tried again.")
            self._update(replay, status="queued", reason=reason, outages=replay.outages + 1)
            raise queue.Postpone(
                error.retry_after or self.retry_seconds * 2**replay.outages
            ) from None
        except LlmError:
            return None  # It was cancelled.
        with self.db.write(job.workspace_id) as session:
            row = sa.update(CaseResult).filter_by(replay_id=replay.id, case_id=case.id, result=None)
            session.execute(row.values(result))
        self._update(replay, status="running", reason=None, outages=0)
        raise queue.NextTurn

    def give_up(self, job: Job) -> None:
        self._end(
            job, "failed", say("The job crashed again and again. The service's log has the cause.")
        )

    def _result(self, actor: Actor, replay: Replay, case: Case) -> dict[str, Any]:
        moment = cases.as_moment(case)
        served = served_at(self.retriever, actor, moment) if replay.with_knowledge else []
        replayer = Replayer(self.db, self.llms, actor, replay, temperature=0)
        try:
            tried = replayer.attempt(moment, attempts.block_of(served), replay.system_prompt)
        except LlmRefused as error:
            return {"result": "unjudged", "why": redact(str(error)), "model": moment.model}
        is_judged = tried.acceptable is not None
        return {
            "result": ("passed" if tried.acceptable else "failed") if is_judged else "unjudged",
            "step": tried.step,
            "why": tried.why if is_judged else NO_JUDGE,
            "model": moment.model,
            "served": [item.id for item in served],
            "had_own_example": any(
                x.kind == "example"
                and (x.id in case.lesson_ids or fold(x.problem) == fold(moment.request))
                for x in served
            ),
        }

    def _update(self, replay: Replay, **values: object) -> None:
        with self.db.write(replay.workspace_id) as session:
            session.execute(
                sa.update(Replay).filter_by(id=replay.id, finished_at=None).values(values)
            )

    def _end(self, job: Job, status: str, reason: str | None = None) -> None:
        with self.db.write(job.workspace_id) as session:
            queue.finish(session, job)
            if replay := session.get(Replay, job.subject):
                replays.end(replay, status, reason)
