"""Chooses a trial's moments: the lesson's cases, and the other moments that it would be served in."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge import repository
from app.core.knowledge.models import Item
from app.core.record import cases, record, sources, transcripts
from app.core.record.cases import Case
from app.core.record.models import Run
from app.core.record.retrievals import Retrieval
from app.core.traces.trace import OfferedTool, Step, Trace
from app.core.workspaces.actor import Actor
from app.features.evaluation import cases as suite
from app.features.evaluation.judging import describe
from app.features.evaluation.schemas import Moment, MomentKind
from app.features.learning import worth
from app.features.learning.asking import without_lessons
from app.features.serving.lessons import is_relevant
from app.features.serving.situations import as_query, situation_of
from app.kit.database.engine import Database
from app.kit.priority import yielding
from app.search.scope import Scope
from app.search.scoring.situation import Situation
from app.search.searcher import Searcher

MAX_CASES = 3
MAX_GOOD_RUNS = 6
# Of the other cases, and as many of the examples.
MAX_NEIGHBOURS = 6
MAX_QUESTIONS = 20
MAX_ASKED_QUESTIONS = 3
# So many of the latest runs, and of the latest questions, are searched.
LOOKED_AT = 300


@dataclass
class Plan:
    moments: list[Moment] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    run_ids: list[str] = field(default_factory=list)

    def add(self, moment: Moment, source: str | None) -> None:
        self.moments.append(moment)
        self.run_ids += filter(None, [source])

    def still_stands(self, session: Session, workspace_id: int) -> bool:
        """Whether something is left of each of its runs."""
        tables = (Case, Case.run_id), (Run, Run.id), (Item, Item.id)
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
    lesson: Item

    def plan(self) -> Plan:
        plan = Plan()
        ours = suite.of_workspace(self.actor).order_by(Case.id.desc())
        is_own = repository.mentions(Case.lesson_ids, self.lesson.id)
        with self.db.read() as session:
            own = session.scalars(ours.where(is_own).limit(MAX_CASES)).all()
            secret = {id for id, x in suite.learned_from(session, own).items() if x.confidential}
            own = [case for case in own if secret.isdisjoint(case.lesson_ids)]
            others = suite.in_suite(
                session, session.scalars(ours.where(~is_own).limit(LOOKED_AT)).all()
            )
        for case in own:
            plan.add(self._with_its_tool(suite.as_moment(case)), case.run_id)
        if not plan.moments:
            for question, run_id in islice(self._matching_questions(), MAX_QUESTIONS):
                plan.questions.append(question)
                plan.run_ids.append(run_id)
            asked = (Trace([Step("user", q)]) for q in plan.questions[:MAX_ASKED_QUESTIONS])
            plan.moments += [self._moment("question", trace) for trace in asked]
        for moment, run_id in islice(self._good_runs(), MAX_GOOD_RUNS):
            plan.add(self._moment("good_run", moment), run_id)
        near = (
            x
            for x in yielding(others)
            if self._would_be_served(Trace.from_json(x.moment).steps[:-1], x.domain, x.app)
        )
        replayed = list(islice(near, MAX_NEIGHBOURS))
        for case in replayed:
            plan.add(self._with_its_tool(suite.as_moment(case, "other_case")), case.run_id)
        covered = {id for case in (*own, *replayed) for id in case.lesson_ids}
        for example, asked_again in islice(self._examples(covered, plan.moments), MAX_NEIGHBOURS):
            plan.add(asked_again, example.id)
        return plan

    def _moment(self, kind: MomentKind, trace: Trace) -> Moment:
        recorded = None if kind == "question" else describe(trace.steps[-1]) or None
        moment = Moment(
            kind=kind, request=as_query(trace.question), recorded=recorded, trace=trace.to_json()
        )
        return self._with_its_tool(moment)

    def _with_its_tool(self, moment: Moment) -> Moment:
        """Offered with the lesson and without it, or the advice could not be followed."""
        trace, tool = Trace.from_json(moment.trace or {}), self.lesson.tool
        if tool and all(x.name != tool for x in trace.offered):
            moment.trace = replace(trace, offered=[*trace.offered, OfferedTool(tool)]).to_json()
        return moment

    def _examples(self, covered: set[str], moments: list[Moment]) -> Iterator[tuple[Item, Moment]]:
        """An example has no system prompt, so it borrows that of the first moment."""
        first = Trace.from_json(moments[0].trace or {}) if moments else Trace()
        prompt = [step for step in first.steps if step.role == "system"]
        search = self.searcher.search(
            self.actor, Situation.of(self.lesson.source_query or self.lesson.problem)
        )
        for found in search.neighbours(Scope("example")):
            item, asked = found.item, Step("user", found.item.problem)
            is_new = item.id != self.lesson.id and item.id not in covered
            if is_new and self._would_be_served([asked], item.domain, item.only_for):
                trace = replace(first, steps=[*prompt, asked, Step("assistant", "")], later=[])
                moment = self._moment("example", trace)
                moment.expected, moment.app, moment.domain = (
                    item.right_action,
                    item.only_for,
                    item.domain,
                )
                yield item, moment

    def _would_be_served(
        self, steps: list[Step], domain: str | None, app: str | None = None
    ) -> bool:
        if app and self.lesson.only_for not in (None, app):
            return False
        if domain and self.lesson.domain not in (None, domain):
            return False
        apps = list(filter(None, [self.lesson.only_for]))
        statuses = list({"active", self.lesson.status})
        scope = Scope(self.lesson.kind, statuses, apps=apps, user=self.lesson.for_user)
        search = self.searcher.search(self.actor, situation_of(steps))
        return any(
            match.item.id == self.lesson.id and is_relevant(match, self.actor.rules)
            for match in search.matches(replace(scope, domains=[self.lesson.domain]))
        )

    def _matching_questions(self) -> Iterator[tuple[str, str]]:
        logged = sa.select(Retrieval.query, Retrieval.domain, Run).join(Run)
        logged = logged.where(Retrieval.workspace_id == self.actor.workspace_id)
        logged = logged.where(sources.may_be_quoted(self.actor.workspace_id))
        with self.db.read() as session:
            rows = session.execute(logged.order_by(Retrieval.created_at.desc()).limit(LOOKED_AT))
            latest = {row.query: row for row in rows if row.query}
        for question, domain, run in yielding(latest.values()):
            if self._would_be_served([Step("user", question)], domain):
                yield question, run.id

    def _good_runs(self) -> Iterator[tuple[Trace, str]]:
        """Runs of which nothing bad is known."""
        fine = sa.select(Run).filter_by(workspace_id=self.actor.workspace_id)
        fine = fine.where(Run.has_trace, Run.has_text, Run.outcome != "failure")
        fine = fine.where(sources.may_be_quoted(self.actor.workspace_id))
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
                with self.db.read() as session:
                    moment = replace(cases.as_sent(session, run, moment), later=[])
                yield cases.fitted(moment, self.actor.rules.trace_token_budget), run.id
