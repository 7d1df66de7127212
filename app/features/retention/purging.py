"""Removes a lesson for good, with every copy of its words that the store made."""

import json

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import changes, gate, history, kinds, repository, triggers
from app.core.lessons.models import Change, Event, Item
from app.core.lessons.prompt import inert, without_blocks
from app.core.lessons.voices import Voice
from app.core.runs import additions, full_text
from app.core.runs.cases import Case
from app.core.runs.models import Message, Prompt, Run
from app.core.workspaces.actor import Actor
from app.features.insights.models import Suggestion
from app.features.reflection.models import Reflection
from app.features.trials.models import Trial
from app.kit.database.engine import Database
from app.kit.errors import Conflict
from app.kit.messages import say
from app.search.stored_vectors import ItemVectors
from app.search.writer import IndexWriter


def purge(
    db: Database, writer: IndexWriter, actor: Actor, id: str, *, only_from_bin: bool = False
) -> None:
    with db.write(actor.workspace_id) as session:
        lesson = repository.get(session, actor, id, even_deleted=True)
        if only_from_bin and lesson.status != "deleted":
            raise Conflict("Someone has taken it out of the bin.", "Nothing was deleted.")
        versions = session.scalars(sa.select(Event.after).filter_by(lesson_id=id)).all()
        _remove_from_runs(session, lesson, {version["right_action"] for version in versions})
        touched = [id, *_remove_from_keeper(session, actor, lesson)]
        empty(session, actor, lesson)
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


def _remove_from_runs(session: Session, lesson: Item, advice: set[str]) -> None:
    """The reflections that wrote it, and the traces whose prompt held it."""
    ours = sa.select(Reflection).filter_by(workspace_id=lesson.workspace_id)
    for reflection in session.scalars(
        ours.where(repository.mentions(Reflection.findings, lesson.id))
    ).all():
        reflection.findings = [
            x | {"lesson": {}} if x["id"] == lesson.id else x for x in reflection.findings
        ]
        reflection.diagnosis = None
    for text in map(inert, advice):
        prompts = sa.select(Prompt).filter_by(workspace_id=lesson.workspace_id)
        in_json = repository.mentions(Prompt.content, json.dumps(text, ensure_ascii=False)[1:-1])
        for prompt in session.scalars(prompts.where(in_json)).all():
            prompt.content = [
                x | {"text": without_blocks(x["text"])} if "text" in x else x
                for x in prompt.content
            ]
        said = sa.select(Message).join(Run).where(Run.workspace_id == lesson.workspace_id)
        for message in session.scalars(said.where(repository.mentions(Message.text, text))).all():
            message.text = without_blocks(message.text or "")
            full_text.reindex(session, message.run.conversation)


def empty(session: Session, actor: Actor, lesson: Item) -> None:
    """Its row stays, without words, so that every replica's index learns that it is gone."""
    # First, so that whatever waited on it or gave way to it is told.
    with changes.routine(session, actor, lesson, "deleted"):
        gate.settle(lesson, "deleted")
    session.flush()
    additions.delete_with(session, lesson)
    ours = sa.delete(Suggestion).filter_by(workspace_id=lesson.workspace_id)
    session.execute(ours.where(repository.mentions(Suggestion.sources, lesson.id)))
    # A trial of another lesson may have replayed this example.
    for model, ids in ((Case, Case.lesson_ids), (Trial, Trial.run_ids)):
        theirs = sa.delete(model).filter_by(workspace_id=lesson.workspace_id)
        session.execute(theirs.where(repository.mentions(ids, lesson.id)))
    # A reason may quote it.
    made = sa.select(Event.change_id).filter_by(lesson_id=lesson.id)
    session.execute(sa.update(Change).where(Change.id.in_(made)).values(reason=None))
    for table in (Event, ItemVectors, Trial, Voice):
        session.execute(sa.delete(table).where(table.lesson_id == lesson.id))
    lesson.body = kinds.body_of(lesson.kind, {"problem": "", "right_action": ""})
    lesson.triggers, lesson.needs_hints, lesson.said_by = [], False, 0
    for name in (
        "source_query",
        "guards",
        "proposed_scene",
        "for_user",
        "run_id",
        "run_label",
        "reflection_id",
    ):
        setattr(lesson, name, None)
    history.stamp(session, lesson)
