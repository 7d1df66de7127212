"""A reviewer takes back what was taught on a run: the verdict, the knowledge and the test."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import history, links, replacing, repository
from app.core.lessons.models import Event, Lesson
from app.core.runs import addresses
from app.core.runs.cases import Case
from app.core.runs.models import Run
from app.core.runs.verdicts import StoredVerdict
from app.core.workspaces.actor import Actor
from app.features.curation import conflicts, editing
from app.features.feedback import service as feedback
from app.features.reflection.models import Reflection
from app.kit.database.engine import Database
from app.kit.errors import Conflict
from app.kit.messages import say
from app.search.writer import IndexWriter


def version_of(session: Session, run: Run) -> str:
    """It changes whenever a reviewer teaches the run anew. Empty if nothing of theirs stands."""
    given = sa.select(StoredVerdict).filter_by(run_id=run.id, source="reviewer")
    last = session.scalar(given.order_by(StoredVerdict.id.desc()).limit(1))
    if last is None or last.given is None:
        return ""
    # Another right answer leaves the verdict as it was.
    examples = sa.select(sa.func.max(Lesson.id)).filter_by(
        workspace_id=run.workspace_id, run_id=run.id, kind="example"
    )
    return f"{last.id}.{session.scalar(examples) or ''}"


def take_back(db: Database, writer: IndexWriter, actor: Actor, run_id: str) -> list[str]:
    """Returns the ids of the items that were withdrawn, and of those that they had replaced."""
    with db.write(actor.workspace_id) as session:
        run = addresses.get_run(session, actor, run_id)
        since = _taught_since(session, run)
        feedback.judge(session, actor, run, "reviewer", None)
        its_own = (Reflection.run_id == run.id) & (Reflection.created_at >= since)
        session.execute(sa.delete(Reflection).where(its_own, Reflection.status != "done"))
        added = repository.in_workspace(actor).filter_by(run_id=run.id)
        newest_first = added.where(Lesson.created_at >= since).order_by(Lesson.id.desc())
        items = session.scalars(newest_first).all()
        states = dict.fromkeys(items, "deleted")
        states |= {x: was for x, was in _turned_on(session, run, since) if x not in states}
        touched = [
            x.id
            for item, status in states.items()
            for x in (item, *_withdraw(session, actor, item, status))
        ]
        _release_cases(session, run, [item.id for item in states])
    writer.wait_for(actor.workspace_id, touched)
    return touched


def _taught_since(session: Session, run: Run) -> datetime:
    given = sa.select(StoredVerdict).filter_by(run_id=run.id, source="reviewer")
    since = None
    for verdict in session.scalars(given.order_by(StoredVerdict.id)):
        since = None if verdict.given is None else since or verdict.created_at
    if since is None:
        raise Conflict("There is nothing to undo here.", "Someone may have undone it already.")
    return since


def _cases_of(session: Session, run: Run) -> Sequence[Case]:
    ours = sa.select(Case).filter_by(workspace_id=run.workspace_id, run_id=run.id)
    return session.scalars(ours).all()


def _turned_on(session: Session, run: Run, since: datetime) -> Iterator[tuple[Lesson, str]]:
    """An example that had the taught words already, with the status that it had before."""
    for case in _cases_of(session, run):
        approvals = sa.select(Lesson, Event.before).join(Event, Event.lesson_id == Lesson.id)
        approvals = approvals.where(
            Lesson.id.in_(case.lesson_ids),
            (Lesson.kind == "example") & (Lesson.status == "active"),
            Lesson.right_action == case.expected,
            (Event.action == "approved") & (Event.created_at >= since),
        )
        for item, before in session.execute(approvals).all():
            if status := (before or {}).get("status"):
                yield item, status


def _withdraw(session: Session, actor: Actor, item: Lesson, status: str) -> list[Lesson]:
    """Returns those that come back in its place."""
    older = (session.get(Lesson, id) for id in links.of_kind(item, "supersedes"))
    replaced = list(filter(None, older)) if item.status == "active" else []
    action = "deleted" if status == "deleted" else "undone"
    with history.change(session, actor, item, action, say("The correction was undone")):
        with conflicts.following(session, actor, item):
            editing.set_status(session, actor, item, status)
        replacing.put_back(session, actor, item, replaced)
    return replaced


def _release_cases(session: Session, run: Run, removed: Sequence[str]) -> None:
    """A case stays only for what the run had taught before."""
    for case in _cases_of(session, run):
        case.lesson_ids = [id for id in case.lesson_ids if id not in removed]
        case.kept, case.expected = False, None
        mistake = case.moment["steps"][-1]
        if not (case.lesson_ids and (mistake["text"] or mistake["tool"])):
            session.delete(case)
