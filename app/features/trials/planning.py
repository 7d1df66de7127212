"""Chooses a trial's moments: the lesson's cases, and good runs or questions that it would be served in."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons.models import Lesson
from app.core.runs import cases, record, transcripts
from app.core.runs.cases import Case
from app.core.runs.models import Run
from app.core.runs.retrievals import Retrieval
from app.core.traces import budget
from app.core.traces.trace import OfferedTool, Step, Trace
from app.core.workspaces.actor import Actor
from app.features.reflection import worth
from app.features.reflection.asking import without_lessons
from app.features.serving import selection
from app.features.serving.situations import as_query, situation_of
from app.features.trials import replay
from app.features.trials.schemas import Moment
from app.kit.database.engine import Database
from app.kit.priority import yielding
from app.search.scope import Scope
from app.search.searcher import Searcher

MAX_CASES = 3
MAX_GOOD_RUNS = 6
MAX_QUESTIONS = 20
MAX_ASKED_QUESTIONS = 3
# So many of the latest runs, and of the latest questions, are searched.
LOOKED_AT = 300


@dataclass
class Plan:
    moments: list[Moment] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    run_ids: list[str] = field(default_factory=list)

    def still_stands(self, session: Session, workspace_id: int) -> bool:
        """Whether something is left of each of its runs."""
        tables = (Case, Case.run_id), (Run, Run.id), (Run, Run.name)
        left = (
            session.scalars(
                sa.select(id).where(table.workspace_id == workspace_id, id.in_(self.run_ids))
            )
            for table, id in tables
        )
        return set(self.run_ids) <= {id for ids in left for id in ids}


@dataclass(frozen=True)
class Planner:
    db: Database
    searcher: Searcher
    actor: Actor
    lesson: Lesson

    def plan(self) -> Plan:
        plan = Plan()
        with self.db.read() as session:
            own = sa.select(Case).filter_by(lesson_id=self.lesson.id).order_by(Case.id.desc())
            for case in session.scalars(own.limit(MAX_CASES)):
                plan.moments.append(self._moment("case", Trace.from_json(case.moment)))
                plan.moments[-1].what_went_wrong = case.what_went_wrong
                plan.run_ids.append(case.run_id)
        if not plan.moments:
            for question, run_id in islice(self._matching_questions(), MAX_QUESTIONS):
                plan.questions.append(question)
                plan.run_ids.append(run_id)
            asked = (Trace([Step("user", q)]) for q in plan.questions[:MAX_ASKED_QUESTIONS])
            plan.moments += [self._moment("question", trace) for trace in asked]
        for moment, run_id in islice(self._good_runs(), MAX_GOOD_RUNS):
            plan.moments.append(self._moment("good_run", moment))
            plan.run_ids.append(run_id)
        return plan

    def _moment(self, kind: Literal["case", "good_run", "question"], trace: Trace) -> Moment:
        if not any(tool.name == self.lesson.tool for tool in trace.offered) and self.lesson.tool:
            # Offered with the lesson and without it, or the advice could not be followed.
            trace = replace(trace, offered=[*trace.offered, OfferedTool(self.lesson.tool)])
        return Moment(
            kind=kind,
            request=as_query(trace.question),
            recorded=None if kind == "question" else replay.describe(trace.steps[-1]),
            trace=trace.to_json(),
        )

    def _would_be_served(self, steps: list[Step], domain: str | None) -> bool:
        if domain and self.lesson.domain not in (None, domain):
            return False
        apps = list(filter(None, [self.lesson.only_for]))
        scope = Scope(self.lesson.kind, list({"active", self.lesson.status}), apps=apps)
        search = self.searcher.search(self.actor, situation_of(steps))
        return any(
            match.lesson.id == self.lesson.id and selection.is_relevant(match, self.actor.rules)
            for match in search.matches(replace(scope, domains=[self.lesson.domain]))
        )

    def _matching_questions(self) -> Iterator[tuple[str, str]]:
        logged = sa.select(Retrieval.query, Retrieval.domain, Run).join(Run)
        logged = logged.where(Retrieval.workspace_id == self.actor.workspace_id)
        with self.db.read() as session:
            rows = session.execute(logged.order_by(Retrieval.created_at.desc()).limit(LOOKED_AT))
            latest = {row.query: row for row in rows if row.query}
        for question, domain, run in yielding(latest.values()):
            if self._would_be_served([Step("user", question)], domain):
                yield question, run.citation

    def _good_runs(self) -> Iterator[tuple[Trace, str]]:
        """Runs of which nothing bad is known."""
        fine = sa.select(Run).filter_by(workspace_id=self.actor.workspace_id)
        fine = fine.where(Run.has_trace, Run.has_text, Run.outcome != "failure")
        with self.db.read() as session:
            runs = session.scalars(fine.order_by(Run.created_at.desc()).limit(LOOKED_AT)).all()
        for run in yielding(runs):
            with self.db.read() as session:
                call = transcripts.answering_call(session, record.calls_of(session, run))
                whole = call and transcripts.trace_of(session, call)
            if not (call and whole) or call.id == self.lesson.reflection_id:
                continue
            trace = without_lessons(whole)
            moment = None if worth.went_wrong(trace, call.outcome) else cases.first_step(trace)
            if moment and self._would_be_served(moment.steps[:-1], call.domain):
                yield budget.fit(moment, self.actor.rules.trace_token_budget), run.citation
