"""The job that carries a trial out, one moment a turn, so that other jobs get their turns too."""

from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.adapters.llm.errors import (
    LlmError,
    LlmMisconfigured,
    LlmRefused,
    LlmTimeout,
    LlmUnavailable,
)
from app.core.knowledge import changes, gate
from app.core.knowledge.models import Item
from app.core.providers.llms import Llms
from app.core.workspaces.actor import Actor, background_actor
from app.features.evaluation import trials
from app.features.evaluation.attempts import Replayer, block_of
from app.features.evaluation.models import Trial
from app.features.evaluation.planning import Planner
from app.features.evaluation.schemas import Moment
from app.features.evaluation.serving import served_at
from app.features.serving.service import Retriever
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.messages import say
from app.kit.redaction import redact

TRIES = 4
TEMPERATURE = 0.7
EDITED = say("The lesson was edited during the trial.")


@dataclass(frozen=True)
class TrialRunner:
    db: Database
    retriever: Retriever
    llms: Llms

    def run(self, job: Job) -> None:
        with self.db.read() as session:
            if (trial := session.get(Trial, job.subject)) is None or trial.finished_at:
                return None
            actor = background_actor(session, job.workspace_id, trial.started_by)
            lesson = session.get_one(Item, trial.item_id)
        if lesson.fingerprint != trial.fingerprint or lesson.status == "deleted":
            return self._end(job, actor, EDITED)
        if lesson.confidential:
            return self._end(job, actor, trials.CONFIDENTIAL)
        if trial.moments is None:
            self._plan(actor, trial, lesson)
            raise queue.NextTurn
        moments = list(map(Moment.model_validate, trial.moments))
        if (moment := next((m for m in moments if m.trace), None)) is None:
            return self._end(job, actor)
        try:
            self._replay(actor, trial, lesson, moment)
        except (LlmRefused, LlmTimeout, LlmMisconfigured) as error:
            return self._end(job, actor, redact(str(error)))
        except LlmUnavailable as error:
            self._update(trial, status="queued", reason=str(error))
            raise queue.Postpone(error.retry_after) from None
        except LlmError:
            return None  # It was cancelled.
        self._update(
            trial, status="running", reason=None, moments=[m.model_dump() for m in moments]
        )
        raise queue.NextTurn

    def give_up(self, job: Job) -> None:
        with self.db.read() as session:
            actor = background_actor(session, job.workspace_id, "trial")
        self._end(
            job, actor, say("The job crashed again and again. The service's log has the cause.")
        )

    def _replayer(self, actor: Actor, trial: Trial) -> Replayer:
        return Replayer(self.db, self.llms, actor, trial, TEMPERATURE)

    def _plan(self, actor: Actor, trial: Trial, lesson: Item) -> None:
        plan = Planner(self.db, self.retriever.searcher, actor, lesson).plan()
        replayer = self._replayer(actor, trial)
        # Without a model, what is left is the preview of the questions.
        moments = [
            m.model_dump() for m in plan.moments if m.kind == "case" or replayer.agent_for(m)
        ]
        with self.db.write(trial.workspace_id) as session:
            # A run may have been erased while it was being read. The trial is then planned anew.
            if plan.still_stands(session, trial.workspace_id):
                planned = {"moments": moments, "questions": plan.questions, "run_ids": plan.run_ids}
                session.execute(
                    sa.update(Trial)
                    .filter_by(id=trial.id, finished_at=None)
                    .values(status="running", **planned)
                )

    def _replay(self, actor: Actor, trial: Trial, lesson: Item, moment: Moment) -> None:
        others: list[Item] = []
        if moment.kind in ("other_case", "example"):
            # They need their own facts and lessons. An example would only give the answer away.
            served = served_at(self.retriever, actor, moment)
            others = [x for x in served if x.id != lesson.id and x.kind != "example"]
        attempt, tries = (
            self._replayer(actor, trial).attempt,
            1 if moment.kind == "question" else TRIES,
        )
        block = block_of([*others, lesson])
        moment.with_lesson = [attempt(moment, block)]
        # A neighbour that stays good needs no comparison.
        if not (moment.kind in trials.NEIGHBOURS and moment.with_lesson[0].acceptable):
            moment.with_lesson += [attempt(moment, block) for _ in range(tries - 1)]
            moment.without_lesson = [attempt(moment, block_of(others)) for _ in range(tries)]
        moment.trace = None

    def _update(self, trial: Trial, **values: object) -> None:
        with self.db.write(trial.workspace_id) as session:
            session.execute(
                sa.update(Trial).filter_by(id=trial.id, finished_at=None).values(values)
            )

    def _end(self, job: Job, actor: Actor, failure: str | None = None) -> None:
        with self.db.write(job.workspace_id) as session:
            queue.finish(session, job)
            # One of its runs may have been erased meanwhile.
            if (trial := session.get(Trial, job.subject)) and not trial.finished_at:
                trial.status, trial.reason = "failed" if failure else "done", failure
                trial.finished_at = now()
                if not failure:
                    _conclude(session, actor, trial)


def _conclude(session: Session, actor: Actor, trial: Trial) -> None:
    moments = [Moment.model_validate(moment) for moment in trial.moments or ()]
    counts = trials.count(moments, len(trial.questions or ()))
    trial.counts, lesson = counts.model_dump(), session.get_one(Item, trial.item_id)
    if trials.verdict(counts) == "helps" and lesson.fingerprint == trial.fingerprint:
        with changes.routine(session, actor, lesson, "tried", trials.summary(counts)):
            gate.lift(lesson, "untried")
