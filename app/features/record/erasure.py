"""Erases a run, a conversation or an end user. The record's keys take along what hangs on them."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence

import sqlalchemy as sa
from pydantic import BaseModel, Field
from sqlalchemy.orm import InstrumentedAttribute, Session

from app.core.knowledge import repository
from app.core.knowledge.models import Item
from app.core.knowledge.voices import Voice
from app.core.record import addresses, full_text, messages, past, record, sources, tombstones
from app.core.record.cases import Case
from app.core.record.models import Call, Conversation, Message, NameKind, Run, StoredSpan
from app.core.record.retrievals import Retrieval
from app.core.record.usage import LlmCall
from app.core.traces.trace import in_turns
from app.core.workspaces.actor import Actor
from app.core.workspaces.models import App
from app.features.feedback import service as feedback
from app.features.learning.models import Reflection
from app.features.record import unlearning
from app.kit.database.engine import Database
from app.kit.errors import Invalid
from app.kit.text import as_text
from app.search.writer import IndexWriter

RUNS_AT_ONCE = 10
# Between two batches. Python's locks are not fair, and would go to the same thread again.
PAUSE_SECONDS = 0.005
_SPAN_FIELDS = {"run": "run_id", "conversation": "conversation_id", "user": "end_user"}


class Erased(BaseModel):
    experiences: int = 0
    reflections: int = 0
    retrievals: int = 0
    turns: int = Field(0, exclude_if=lambda count: not count, description="Remembered turns.")
    kept: list[str] = Field(
        [], exclude_if=lambda ids: not ids, description="Enforced lessons, which stay."
    )


def erase_run(db: Database, writer: IndexWriter, actor: Actor, name: str) -> Erased:
    """Every run of that name. One without an id is named by its reflection's or its retrieval's."""

    def runs(session: Session) -> Sequence[Run]:
        ours = {"workspace_id": actor.workspace_id, "id": name}
        children = (sa.select(x.run_id).filter_by(**ours) for x in (Call, Reflection, Retrieval))
        parents = session.scalars(sa.select(Run).where(Run.id.in_(sa.union(*children))))
        return [*parents, *addresses.runs_named(session, actor.workspace_id, name)]

    return _erase(db, writer, actor, "run", name, runs)


def erase_conversation(db: Database, writer: IndexWriter, actor: Actor, name: str) -> Erased:
    def runs(session: Session) -> Sequence[Run]:
        ids = [x.id for x in addresses.conversations_named(session, actor.workspace_id, name)]
        return session.scalars(sa.select(Run).where(Run.conversation_id.in_(ids))).all()

    return _erase(db, writer, actor, "conversation", name, runs)


def erase_user(
    db: Database, writer: IndexWriter, actor: Actor, user: str, app: str | None = None
) -> Erased:
    """In every app, unless one is named: two apps may have one id for different people."""
    if (end_user := addresses.end_user(user)) is None:
        raise Invalid("It is missing or empty.", "Give it a value.", field="user")
    if app and not _is_known_app(db, actor, app):
        raise Invalid("No app has that name.", "List them with GET /apps.", field="app")
    theirs = sa.select(Conversation.id).filter_by(
        workspace_id=actor.workspace_id, end_user=end_user
    )
    query = sa.select(Run).where(Run.conversation_id.in_(theirs))
    return _erase(db, writer, actor, "user", end_user, lambda s: s.scalars(query).all(), app)


def _is_known_app(db: Database, actor: Actor, name: str) -> bool:
    """The admin key and an import have a name too, but no row among the apps."""
    columns = (App, App.name), (Item, Item.app), (Run, Run.app)
    named = (
        sa.exists().where(x.workspace_id == actor.workspace_id, app == name) for x, app in columns
    )
    with db.read() as session:
        return any(session.scalar(sa.select(query)) for query in named)


def _erase(
    db: Database,
    writer: IndexWriter,
    actor: Actor,
    kind: NameKind,
    name: str,
    find: Callable[[Session], Sequence[Run]],
    app: str | None = None,
) -> Erased:
    """In short transactions, so that nobody waits. If it is cut off, the same request ends it."""
    workspace_id, erased, touched = actor.workspace_id, Erased(), set[str]()
    with db.write(workspace_id) as session:
        tombstones.for_name(session, workspace_id, kind, name)
        _delete_waiting_spans(session, workspace_id, kind, name)
        runs = {*find(session), *addresses.runs_aliased(session, workspace_id, kind, name)}
        expired = sources.named(session, workspace_id, kind, name)
        if app:
            runs, expired = {x for x in runs if x.app == app}, _of_app(session, expired, app)
        whole = _whole_conversations(session, runs)
        # They would be indexed again after each batch.
        for conversation_id in whole:
            full_text.remove(session, conversation_id)
    ids = {run.id for run in runs}
    # The newest first, so that no run's words are left behind as a later one's history.
    waiting = [run.id for run in sorted(runs, key=lambda run: run.created_at, reverse=True)]
    waiting += expired
    while True:
        batch, waiting = waiting[:RUNS_AT_ONCE], waiting[RUNS_AT_ONCE:]
        with db.write(workspace_id) as session:
            marks = unlearning.Unlearning(session, actor)
            _erase_runs(marks, batch, whole, erased)
            if not waiting:
                _erase_rest(marks, kind, name, app)
            erased.reflections += sum(run.id not in ids for run in marks.reflected_on)
        erased.experiences += marks.lessons
        erased.kept += marks.kept
        touched |= marks.touched
        if not waiting:
            break
        time.sleep(PAUSE_SECONDS)
    writer.wait_for(workspace_id, list(touched))
    db.forget_deleted()
    return erased


def _of_app(session: Session, expired: Sequence[str], app: str) -> list[str]:
    """Once a run is gone, only what it taught says which app it was of."""
    taught = (sa.select(x.run_id).where(x.run_id.in_(expired), x.app != app) for x in (Item, Case))
    said = sa.select(Voice.run_id).join(Item).where(Voice.run_id.in_(expired), Item.only_for != app)
    others = set(session.scalars(sa.union(*taught, said)))
    return [id for id in expired if id not in others]


def _whole_conversations(session: Session, runs: Collection[Run]) -> set[str]:
    """The ids of those that have no other run."""
    count = sa.select(sa.func.count()).where(Run.conversation_id == sa.bindparam("id"))
    erased = Counter(run.conversation_id for run in runs)
    return {id for id in erased if erased[id] == session.scalar(count, {"id": id})}


def _erase_runs(
    marks: unlearning.Unlearning, ids: Sequence[str], whole: Collection[str], erased: Erased
) -> None:
    session = marks.session
    runs = session.scalars(sa.select(Run).where(Run.id.in_(ids))).all()
    for run in runs:
        _count(session, run, erased)
        _leave_tombstones(session, run)
    for run in runs:
        feedback.take_back(session, marks.actor, run)
        marks.of_run(run.id)
        if run.conversation_id not in whole:
            marks.of_other_turns(run)
            _delete_later_quotations(session, run)
    for expired in set(ids) - {run.id for run in runs}:
        marks.of_run(expired)
    record.delete_runs(session, runs)


def _erase_rest(marks: unlearning.Unlearning, kind: NameKind, name: str, app: str | None) -> None:
    session, workspace_id = marks.session, marks.actor.workspace_id
    if kind == "run":
        # It may be our own id of a run that has expired.
        marks.of_run(name)
    if kind == "user":
        personal = sa.select(Item).filter_by(workspace_id=workspace_id, for_user=name)
        for item in session.scalars(personal.filter_by(only_for=app) if app else personal).all():
            unlearning.empty(session, marks.actor, item)
            marks.lessons += 1
            marks.touched.add(item.id)
    spent = sa.update(LlmCall).filter_by(workspace_id=workspace_id, person=name)
    session.execute(spent.values(person=None))
    record.drop_unused_prompts(session, workspace_id)
    full_text.forget_deleted(session)


def _delete_waiting_spans(session: Session, workspace_id: int, kind: NameKind, name: str) -> None:
    """Those that are no run yet."""
    named = repository.mentions(StoredSpan.piece, as_text({_SPAN_FIELDS[kind]: name})[1:-1])
    ours = StoredSpan.workspace_id == workspace_id
    traces = sa.select(StoredSpan.trace_id).where(ours, named | (StoredSpan.trace_id == name))
    session.execute(sa.delete(StoredSpan).where(ours, StoredSpan.trace_id.in_(traces)))


def _count(session: Session, run: Run, erased: Erased) -> None:
    def count(column: InstrumentedAttribute[str], *conditions: sa.ColumnElement[bool]) -> int:
        return session.scalar(sa.select(sa.func.count()).where(column == run.id, *conditions)) or 0

    erased.reflections += count(Reflection.run_id) + count(Call.run_id, Call.skipped.is_not(None))
    erased.retrievals += count(Retrieval.run_id)
    if run.conversation.name or run.by_gateway:
        erased.turns += count(Message.run_id, Message.is_turn == sa.true(), Message.role == "user")


def _leave_tombstones(session: Session, run: Run) -> None:
    conversation = run.conversation
    if not run.is_namesake:
        for name in (run.name, run.message_id):
            tombstones.for_name(session, run.workspace_id, "run", name)
    own = sa.select(Message).filter_by(run_id=run.id).order_by(Message.position)
    said = session.scalars(own).all()
    if run.imported and conversation.end_user:
        name = past.name_without_user(run, list(map(messages.as_step, said)))
        tombstones.for_name(session, run.workspace_id, "run", name)
    digests = iter(message.digest for message in said)
    turns = [
        [(step.role, next(digests)) for step in turn]
        for turn in in_turns([messages.as_step(message) for message in said])
    ]
    turns.append([(message.role, message.digest) for message in said if message.is_turn])
    tombstones.for_turns(
        session,
        run.workspace_id,
        turns,
        conversation.end_user,
        conversation.name or conversation.id,
    )


def _delete_later_quotations(session: Session, run: Run) -> None:
    """History that a later run brought, and that fits no run, may be this one in other words."""
    later = sa.select(Run.id).filter_by(conversation_id=run.conversation_id)
    later = later.where(Run.created_at > run.created_at)
    session.execute(sa.delete(Message).where(Message.is_history, Message.run_id.in_(later)))
