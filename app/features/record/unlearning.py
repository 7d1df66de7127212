"""Removes knowledge for good: one item, or all that an erased run taught.

Knowledge outlives its run, so no key cascades to it, and the store has made copies of its words.
"""

import json
from dataclasses import dataclass, field

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge import changes, gate, history, kinds, repository, triggers, voices
from app.core.knowledge.models import Change, Event, Item, TriggerKind
from app.core.knowledge.prompt import inert, without_blocks, without_items
from app.core.knowledge.voices import Voice
from app.core.record import additions, full_text, sources, transcripts
from app.core.record.cases import Case
from app.core.record.models import Message, Prompt, Run
from app.core.record.retrievals import Retrieval
from app.core.workspaces.actor import Actor
from app.features.evaluation.models import Replay
from app.features.insights.models import Suggestion
from app.features.learning.models import Reflection
from app.features.serving.situations import as_query
from app.kit.database.engine import Database
from app.kit.errors import Conflict
from app.kit.messages import say
from app.search.stored_vectors import ItemVectors
from app.search.writer import IndexWriter

ERASED = say("A run was erased")


def purge(
    db: Database, writer: IndexWriter, actor: Actor, id: str, *, only_from_bin: bool = False
) -> None:
    with db.write(actor.workspace_id) as session:
        item = repository.get(session, actor, id, even_deleted=True)
        if only_from_bin and item.status != "deleted":
            raise Conflict("Someone has taken it out of the bin.", "Nothing was deleted.")
        versions = session.scalars(sa.select(Event.after).filter_by(item_id=id)).all()
        _remove_from_runs(session, item, {version["right_action"] for version in versions})
        touched = [id, *_remove_from_keeper(session, actor, item)]
        empty(session, actor, item)
    writer.wait_for(actor.workspace_id, touched)
    db.forget_deleted()


def _remove_from_keeper(session: Session, actor: Actor, lesson: Item) -> list[str]:
    """A lesson that took this one in has its words as triggers."""
    keeper = session.get(Item, lesson.merged_into) if lesson.merged_into else None
    if keeper is None or keeper.workspace_id != lesson.workspace_id:
        return []
    moved = set(map(triggers.as_trigger, triggers.all_texts(lesson)))
    with changes.routine(session, actor, keeper, "trigger", say("A lesson was purged")):
        keeper.triggers = [item for item in keeper.triggers if item["text"] not in moved]
    return [keeper.id]


def _remove_from_runs(session: Session, item: Item, advice: set[str]) -> None:
    """The reflections that wrote it, and the traces whose prompt held it."""
    ours = sa.select(Reflection).filter_by(workspace_id=item.workspace_id)
    for reflection in session.scalars(
        ours.where(repository.mentions(Reflection.findings, item.id))
    ).all():
        reflection.findings = [
            x | {"lesson": {}} if x["id"] == item.id else x for x in reflection.findings
        ]
        reflection.diagnosis = None
    for text in map(inert, advice):
        prompts = sa.select(Prompt).filter_by(workspace_id=item.workspace_id)
        in_json = repository.mentions(Prompt.content, json.dumps(text, ensure_ascii=False)[1:-1])
        for prompt in session.scalars(prompts.where(in_json)).all():
            prompt.content = [
                x | {"text": without_blocks(x["text"])} if "text" in x else x
                for x in prompt.content
            ]
        said = sa.select(Message).join(Run).where(Run.workspace_id == item.workspace_id)
        for message in session.scalars(said.where(repository.mentions(Message.text, text))).all():
            message.text = without_items(message.text or "")
            full_text.reindex(session, message.run.conversation)


def empty(session: Session, actor: Actor, item: Item) -> None:
    """Its row stays, without words, so that every replica's index learns that it is gone."""
    # First, so that whatever waited on it or gave way to it is told.
    with changes.routine(session, actor, item, "deleted"):
        gate.settle(item, "deleted")
    session.flush()
    additions.delete_with(session, item)
    ours = sa.delete(Suggestion).filter_by(workspace_id=item.workspace_id)
    session.execute(ours.where(repository.mentions(Suggestion.sources, item.id)))
    # A trial of another lesson may have replayed this example.
    for model, ids in ((Case, Case.lesson_ids), (Replay, Replay.run_ids)):
        theirs = sa.delete(model).filter_by(workspace_id=item.workspace_id)
        session.execute(theirs.where(repository.mentions(ids, item.id)))
    _delete_versions(session, item)
    for table in (Replay, Voice):
        session.execute(sa.delete(table).where(table.item_id == item.id))
    item.body = kinds.body_of(item.kind, {"problem": "", "right_action": ""})
    item.triggers, item.needs_hints, item.said_by = [], False, 0
    for name in (
        "source_query",
        "guards",
        "check",
        "proposed_scene",
        "for_user",
        "step",
        "run_id",
        "run_label",
        "reflection_id",
    ):
        setattr(item, name, None)
    history.stamp(session, item)


def _delete_versions(session: Session, item: Item) -> None:
    # A reason may quote it.
    made = sa.select(Event.change_id).filter_by(item_id=item.id)
    session.execute(sa.update(Change).where(Change.id.in_(made)).values(reason=None))
    for table in (Event, ItemVectors):
        session.execute(sa.delete(table).where(table.item_id == item.id))


def _cites(column: object, run_id: str) -> sa.ColumnElement[bool]:
    return repository.mentions(column, json.dumps(run_id, ensure_ascii=False))


@dataclass
class Unlearning:
    """The workspace's lock must be held."""

    session: Session
    actor: Actor
    # How many were removed.
    lessons: int = 0
    # The ids of the enforced lessons that stay.
    kept: list[str] = field(default_factory=list)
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
        events = sa.select(Event).filter_by(run_id=run_id).where(Event.item_id.in_(ours))
        for event in session.scalars(events).all():
            if event.action == "evidence":
                with changes.routine(session, self.actor, event.item, "erased", ERASED):
                    event.item.evidence -= 1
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
        session, claims = self.session, sa.select(Voice.item_id).where(condition)
        for claim in self._lessons(Item.id.in_(claims)):
            theirs = sa.delete(Voice).where(Voice.item_id == claim.id, condition)
            gone = session.scalars(theirs.returning(Voice.reflection_id)).all()
            voices.recount(session, claim)
            heir = session.scalar(sa.select(Voice).filter_by(item_id=claim.id).limit(1))
            if heir and claim.reflection_id in gone:
                claim.run_id, claim.reflection_id = heir.run_id, heir.reflection_id
                claim.run_label = sources.labels(session, [heir.run_id])[heir.run_id]
                self._forget_question(claim)

    def _forget_question(self, item: Item) -> None:
        """The item stays. Its versions hold the first speaker's question too."""
        item.source_query = item.fault_step = None
        _delete_versions(self.session, item)
        history.stamp(self.session, item)
        history.note(self.session, self.actor, item, "erased", ERASED)
        self.touched.add(item.id)

    def _remove_lessons(self, condition: sa.ColumnElement[bool]) -> None:
        for item in self._lessons(condition):
            if (
                item.kind == "lesson"
                and item.enforced
                and item.status == "active"
                and not item.for_user
            ):
                # A reviewer has made it the team's rule, which must not go when one person leaves.
                item.run_id = item.run_label = item.reflection_id = None
                self._forget_question(item)
                self.kept.append(item.id)
            else:
                empty(self.session, self.actor, item)
                self.lessons += 1
                self.touched.add(item.id)

    def _remove_copies(self, run_id: str) -> None:
        """Cases, trials and suggestions have a copy of the run's words."""
        for model, holds_it in (
            (Case, Case.run_id == run_id),
            (Replay, _cites(Replay.run_ids, run_id)),
            (Suggestion, _cites(Suggestion.sources, run_id)),
        ):
            ours = sa.delete(model).filter_by(workspace_id=self.actor.workspace_id)
            self.session.execute(ours.where(holds_it))

    def _forget_hints(self, run_id: str, *kinds: TriggerKind) -> None:
        triggers.forget_removed(self.session, self.actor.workspace_id, run_id, *kinds)
        for item in self._lessons(_cites(Item.triggers, run_id)):
            with changes.routine(self.session, self.actor, item, "erased", ERASED):
                triggers.forget_run(item, run_id, *kinds)
            self.session.execute(sa.delete(ItemVectors).filter_by(item_id=item.id))
            history.stamp(self.session, item)
            self.touched.add(item.id)
