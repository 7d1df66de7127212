"""Removes all that came from a run, a conversation or an end user."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import Session

from app.core.lessons import history, repository, triggers
from app.core.lessons.models import Event, Lesson
from app.core.runs import records
from app.core.runs.cases import Case
from app.core.runs.models import (
    DifyRating,
    RememberedTurn,
    Retrieval,
    Run,
    RunAlias,
    RunLink,
    StoredSpan,
)
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import DifyConnection
from app.features.feedback import service as feedback
from app.features.feedback import turns
from app.features.insights.models import Suggestion
from app.features.reflection.models import Reflection
from app.features.retention import purging
from app.features.trials.models import Trial
from app.kit.database.engine import Database
from app.kit.errors import Invalid
from app.kit.messages import say
from app.search.stored_vectors import LessonVectors
from app.search.writer import IndexWriter


class Erased(BaseModel):
    experiences: int
    reflections: int
    retrievals: int
    turns: int = Field(0, exclude_if=lambda count: not count, description="Remembered turns.")


def erase_run(db: Database, writer: IndexWriter, actor: Actor, run_id: str) -> Erased:
    """A run without an id is named by its lesson's `run_id`, or its reflection or retrieval."""
    with db.read() as session:
        named = records.resolve(session, actor.workspace_id, run_id)
    return _erase_runs(db, writer, actor, {run_id, named})


def erase_conversation(db: Database, writer: IndexWriter, actor: Actor, id: str) -> Erased:
    with db.read() as session:
        run_ids = _runs_in(session, actor, conversation_id=id)
        run_ids |= records.joined_under(session, actor.workspace_id, "conversation", id)
    return _erase_runs(db, writer, actor, run_ids)


def erase_user(db: Database, writer: IndexWriter, actor: Actor, user: str) -> Erased:
    """Every run that named the user, and those in the same conversations that named nobody."""
    if not user:
        raise Invalid("It is missing or empty.", "Give it a value.", field="user")
    runs = sa.select(Run).filter_by(workspace_id=actor.workspace_id)
    with db.read() as session:
        theirs = session.scalars(runs.filter_by(end_user=turns.end_user(user))).all()
        run_ids = {run.run_id for run in theirs}
        run_ids |= records.joined_under(session, actor.workspace_id, "user", turns.end_user(user))
        for app, id in {(run.app, run.conversation_id) for run in theirs if run.conversation_id}:
            named = runs.filter_by(conversation_id=id).where(Run.end_user.is_not(None))
            unnamed = _runs_in(session, actor, app=app, conversation_id=id)
            run_ids |= unnamed - {run.run_id for run in session.scalars(named)}
    return _erase_runs(db, writer, actor, run_ids)


def _runs_in(session: Session, actor: Actor, **conversation: str) -> set[str]:
    where = {"workspace_id": actor.workspace_id, **conversation}
    queries = (sa.select(table.run_id).filter_by(**where) for table in (Run, RememberedTurn))
    return {run_id for query in queries for run_id in session.scalars(query)}


def _erase_from_later_turns(session: Session, actor: Actor, run_id: str) -> list[str]:
    """A later "yes" was logged, and may have taught hints, under this run's words."""
    ours = {"workspace_id": actor.workspace_id}
    touched = []
    for turn in session.scalars(sa.select(RememberedTurn).filter_by(**ours, run_id=run_id)).all():
        others = _runs_in(session, actor, conversation_id=turn.conversation_id) - {run_id}
        logged = sa.select(Retrieval).filter_by(**ours).where(Retrieval.run_id.in_(others))
        for retrieval in session.scalars(logged).all():
            retrieval.to_judge = None
            if retrieval.query == turn.question:
                retrieval.query = ""
                for lesson in _taught_by(session, actor, retrieval.run_id):
                    with history.change(session, actor, lesson, "erased", say("A run was erased")):
                        triggers.forget_run(lesson, retrieval.run_id, "learned", "counter")
                    touched.append(lesson.id)
    return touched


def _taught_by(session: Session, actor: Actor, run_id: str) -> Sequence[Lesson]:
    query = repository.in_workspace(actor).where(_has_trigger_from(run_id))
    return session.scalars(query).all()


def _has_trigger_from(run_id: str) -> sa.ColumnElement[bool]:
    return repository.mentions(Lesson.triggers, json.dumps(run_id, ensure_ascii=False))


def _erase_runs(db: Database, writer: IndexWriter, actor: Actor, run_ids: set[str]) -> Erased:
    erased, touched = Erased(experiences=0, reflections=0, retrievals=0), []
    with db.write(actor.workspace_id) as session:
        for run_id in run_ids:
            touched += _erase(session, actor, run_id, erased)
    writer.wait_for(actor.workspace_id, touched)
    db.forget_deleted()
    return erased


def _erase(session: Session, actor: Actor, run_id: str, erased: Erased) -> list[str]:
    """Adds to the counts, and returns the ids of the lessons that changed."""

    def delete(model: Any, condition: Any) -> int:
        statement = sa.delete(model).where(model.workspace_id == actor.workspace_id, condition)
        return session.connection().execute(statement).rowcount

    if run := session.get(Run, (actor.workspace_id, run_id)):
        run.verdicts = {"caller": {}}
        feedback.judge(session, actor, run, "caller", None)
    borrowers = _reflections_that_borrowed(session, actor, run)
    own, touched = _erase_from_lessons(session, actor, run_id, borrowers)
    touched += _erase_from_later_turns(session, actor, run_id)
    for suggestion in session.scalars(
        sa.select(Suggestion).filter_by(workspace_id=actor.workspace_id)
    ).all():
        if {run_id, *own} & set(suggestion.sources):
            session.delete(suggestion)
    session.flush()
    traces = sa.select(StoredSpan.trace_id).filter_by(
        workspace_id=actor.workspace_id, run_id=run_id
    )
    delete(StoredSpan, StoredSpan.trace_id.in_([run_id, *session.scalars(traces)]))
    holders = [run_id, *borrowers.values()]
    delete(Case, Case.run_id.in_(holders) | Case.lesson_id.in_(own))
    tried_on = (
        repository.mentions(Trial.run_ids, json.dumps(id, ensure_ascii=False)) for id in holders
    )
    delete(Trial, sa.or_(Trial.lesson_id.in_(own), *tried_on))
    for table in (Run, RunAlias, RunLink):
        delete(table, table.run_id == run_id)
    # The rating's fingerprint stays, or the next sync would fetch the message again.
    ours = sa.select(DifyConnection.id).filter_by(workspace_id=actor.workspace_id)
    session.execute(
        sa.update(DifyRating)
        .where(DifyRating.connection_id.in_(ours), DifyRating.run_id == run_id)
        .values(run_id=None)
    )
    erased.experiences += len(own)
    erased.reflections += delete(
        Reflection, (Reflection.run_id == run_id) | Reflection.id.in_([run_id, *borrowers])
    )
    erased.retrievals += delete(Retrieval, Retrieval.run_id == run_id)
    erased.turns += delete(RememberedTurn, RememberedTurn.run_id == run_id)
    return touched


def _reflections_that_borrowed(session: Session, actor: Actor, run: Run | None) -> dict[str, str]:
    """Those on other turns of the conversation that hold this run's words, each with its run's id."""
    if not (run and run.conversation_id):
        return {}
    others = _runs_in(session, actor, conversation_id=run.conversation_id) - {run.run_id}
    query = sa.select(Reflection).filter_by(workspace_id=actor.workspace_id)
    return {
        other.id: str(other.run_id)
        for other in session.scalars(query.where(Reflection.run_id.in_(others))).all()
        if run.run_id in (other.borrowed_from or ())
        or (other.has_history and other.created_at > run.created_at)
    }


def _erase_from_lessons(
    session: Session, actor: Actor, run_id: str, borrowers: Mapping[str, str]
) -> tuple[list[str], list[str]]:
    """The ids of the lessons that the run taught, and of all that it left a mark on."""
    marked = sa.select(Event.lesson_id).where(Event.run_id == run_id)
    related = sa.or_(
        Lesson.id.in_(marked),
        Lesson.run_id == run_id,
        Lesson.reflection_id.in_(borrowers),
        *map(_has_trigger_from, [run_id, *borrowers.values()]),
    )
    lessons = session.scalars(
        sa.select(Lesson).where(Lesson.workspace_id == actor.workspace_id, related)
    ).all()
    own = [x.id for x in lessons if x.run_id == run_id or x.reflection_id in borrowers]
    ids = [lesson.id for lesson in lessons]
    of_run = (Event.lesson_id.in_(ids), Event.run_id == run_id)
    supported = set(
        session.scalars(sa.select(Event.lesson_id).where(*of_run, Event.action == "evidence"))
    )
    for lesson in lessons:
        if lesson.id in own:
            purging.blank(lesson)
            continue
        with history.change(session, actor, lesson, "erased", say("A run was erased")):
            triggers.forget_run(lesson, run_id, "written", "learned", "counter")
            for other in borrowers.values():
                triggers.forget_run(lesson, other, "written")
            lesson.evidence -= lesson.id in supported
    session.execute(sa.delete(Event).where(Event.lesson_id.in_(own)))
    session.execute(sa.update(Event).where(*of_run).values(reason=None, run_id=None))
    session.execute(sa.delete(LessonVectors).where(LessonVectors.lesson_id.in_(ids)))
    for lesson in lessons:
        history.stamp(session, lesson)
    return own, ids
