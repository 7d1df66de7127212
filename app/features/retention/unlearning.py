"""Takes back what an erased run taught. Knowledge outlives its run, so no key cascades to it."""

import json
from dataclasses import dataclass, field

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import changes, history, removed_triggers, repository, triggers, voices
from app.core.lessons.models import Change, Event, Item, TriggerKind
from app.core.lessons.voices import Voice
from app.core.runs import sources, transcripts
from app.core.runs.cases import Case
from app.core.runs.models import Run
from app.core.runs.retrievals import Retrieval
from app.core.workspaces.actor import Actor
from app.features.insights.models import Suggestion
from app.features.reflection.models import Reflection
from app.features.retention import purging
from app.features.serving.situations import as_query
from app.features.trials.models import Trial
from app.kit.messages import say
from app.search.stored_vectors import ItemVectors

ERASED = say("A run was erased")


def _cites(column: object, run_id: str) -> sa.ColumnElement[bool]:
    return repository.mentions(column, json.dumps(run_id, ensure_ascii=False))


@dataclass
class Unlearning:
    """The workspace's lock must be held."""

    session: Session
    actor: Actor
    # How many were removed.
    lessons: int = 0
    # For each reflection that was removed from another run, that run.
    reflected_on: list[Run] = field(default_factory=list)
    # The ids of the lessons that the index has to follow.
    touched: set[str] = field(default_factory=set)

    def of_other_turns(self, run: Run) -> None:
        """What the rest of its conversation took from it."""
        self._of_reflections_that_read(run)
        self._of_later_retrievals(run)

    def of_run(self, run_id: str) -> None:
        """It may have expired."""
        session, workspace_id = self.session, self.actor.workspace_id
        sources.remove(session, workspace_id, [run_id])
        for part in sources.named(session, workspace_id, "run", run_id):
            self.of_run(part)
        self._silence(Voice.run_id == run_id)
        self._remove_lessons(Item.run_id == run_id)
        self._remove_copies(run_id)
        self._forget_hints(run_id, "written", "learned", "counter")
        ours = sa.select(Item.id).filter_by(workspace_id=workspace_id)
        events = sa.select(Event).filter_by(run_id=run_id).where(Event.lesson_id.in_(ours))
        for event in session.scalars(events).all():
            if event.action == "evidence":
                with changes.routine(session, self.actor, event.lesson, "erased", ERASED):
                    event.lesson.evidence -= 1
            event.reason = event.run_id = None
        session.execute(sa.update(Change).filter_by(run_id=run_id).values(run_id=None))

    def _of_reflections_that_read(self, run: Run) -> None:
        """Those on other turns that were shown this run's words."""
        others = sa.select(Reflection).join(Reflection.run)
        others = others.where(Run.conversation_id == run.conversation_id, Run.id != run.id)
        for other in self.session.scalars(others).all():
            had_it_as_history = other.has_history and other.run.created_at > run.created_at
            if had_it_as_history or run.id in other.borrowed_from:
                self._silence(Voice.reflection_id == other.id)
                self._remove_lessons(Item.reflection_id == other.id)
                self._remove_copies(other.run_id)
                self._forget_hints(other.run_id, "written")
                self.reflected_on.append(other.run)
                self.session.delete(other)

    def _of_later_retrievals(self, run: Run) -> None:
        """A later "yes" was logged, and may have taught hints, under this run's words."""
        question = transcripts.turn_texts(self.session, [run.id]).get((run.id, "user"))
        others = sa.select(Retrieval).join(Run)
        others = others.where(Run.conversation_id == run.conversation_id, Run.id != run.id)
        for retrieval in self.session.scalars(others).all():
            retrieval.to_judge = None
            if question and retrieval.query == as_query(question):
                retrieval.query = ""
                self._forget_hints(retrieval.run_id, "learned", "counter")

    def _lessons(self, condition: sa.ColumnElement[bool]) -> list[Item]:
        ours = sa.select(Item).filter_by(workspace_id=self.actor.workspace_id)
        return list(self.session.scalars(ours.where(condition)))

    def _silence(self, condition: sa.ColumnElement[bool]) -> None:
        """Take a voice from its claims. One that others have made too becomes theirs."""
        session, claims = self.session, sa.select(Voice.lesson_id).where(condition)
        for claim in self._lessons(Item.id.in_(claims)):
            theirs = sa.delete(Voice).where(Voice.lesson_id == claim.id, condition)
            gone = session.scalars(theirs.returning(Voice.reflection_id)).all()
            voices.recount(session, claim)
            heir = session.scalar(sa.select(Voice).filter_by(lesson_id=claim.id).limit(1))
            if heir and claim.reflection_id in gone:
                claim.run_id, claim.reflection_id = heir.run_id, heir.reflection_id
                claim.run_label = sources.labels(session, [heir.run_id])[heir.run_id]
                claim.source_query = claim.fault_step = None
                # Its versions hold the first speaker's question.
                for table in (Event, ItemVectors):
                    session.execute(sa.delete(table).where(table.lesson_id == claim.id))
                history.stamp(session, claim)
                history.note(session, self.actor, claim, "erased", ERASED)
                self.touched.add(claim.id)

    def _remove_lessons(self, condition: sa.ColumnElement[bool]) -> None:
        for lesson in self._lessons(condition):
            purging.empty(self.session, self.actor, lesson)
            self.lessons += 1
            self.touched.add(lesson.id)

    def _remove_copies(self, run_id: str) -> None:
        """Cases, trials and suggestions have a copy of the run's words."""
        for model, holds_it in (
            (Case, Case.run_id == run_id),
            (Trial, _cites(Trial.run_ids, run_id)),
            (Suggestion, _cites(Suggestion.sources, run_id)),
        ):
            ours = sa.delete(model).filter_by(workspace_id=self.actor.workspace_id)
            self.session.execute(ours.where(holds_it))

    def _forget_hints(self, run_id: str, *kinds: TriggerKind) -> None:
        removed_triggers.forget_run(self.session, self.actor.workspace_id, run_id, *kinds)
        for lesson in self._lessons(_cites(Item.triggers, run_id)):
            with changes.routine(self.session, self.actor, lesson, "erased", ERASED):
                triggers.forget_run(lesson, run_id, *kinds)
            self.session.execute(sa.delete(ItemVectors).filter_by(lesson_id=lesson.id))
            history.stamp(self.session, lesson)
            self.touched.add(lesson.id)
