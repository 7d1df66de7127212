"""Lists conversations, and the runs that a lesson was served in."""

from collections import defaultdict
from collections.abc import Sequence

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge import repository
from app.core.record import addresses, full_text, record, retrievals
from app.core.record.models import Call, Conversation, Run
from app.core.record.retrievals import Serving
from app.core.workspaces.actor import Actor
from app.features.record.schemas import ConversationFilter, ConversationSummary, RunSummary
from app.kit.database.engine import Database
from app.kit.paging import Page, PageRequest, latest_first, newest_first


def matching(
    session: Session,
    actor: Actor,
    wanted: ConversationFilter,
    *,
    ids: Sequence[str] | None = None,
    given: str | None = None,
) -> sa.Select[Conversation]:
    """`given` is the id of an item that was in their prompt."""
    equal = {
        "app": wanted.app,
        "outcome": wanted.outcome,
        "end_user": addresses.end_user(wanted.user),
    }
    query = addresses.in_reach(actor, Conversation)
    query = query.filter_by(**{name: value for name, value in equal.items() if value})
    if wanted.since:
        query = query.where(Conversation.updated_at >= wanted.since)
    if wanted.until:
        query = query.where(Conversation.created_at <= wanted.until)
    if ids:
        query = query.where(Conversation.id.in_(ids[: wanted.limit]))
    if given:
        theirs = sa.select(Run.conversation_id).where(_was_served(session, actor, given))
        query = query.where(Conversation.id.in_(theirs))
    return query.where(full_text.holding(session, wanted.q)) if wanted.q else query


def by_last_turn(
    session: Session, actor: Actor, query: sa.Select[Conversation], page: PageRequest
) -> Page[ConversationSummary]:
    found, cursor = latest_first(session, query, Conversation.updated_at, Conversation.id, page)
    return Page(items=summaries(session, actor, found), next_cursor=cursor)


def conversations(
    db: Database, actor: Actor, wanted: ConversationFilter
) -> Page[ConversationSummary]:
    with db.read() as session:
        query = matching(session, actor, wanted)
        found, cursor = newest_first(session, query, Conversation.id, wanted)
        return Page(items=summaries(session, actor, found), next_cursor=cursor)


def first_runs(
    session: Session, actor: Actor, ids: Sequence[str], given: str | None
) -> dict[str, str]:
    """By conversation, its first run that was `given` that item or, without one, that went wrong."""
    reported = sa.exists().where(Call.run_id == Run.id, Call.outcome == "failure")
    failed = (Run.outcome == "failure") | ((Run.outcome == "unknown") & reported)
    runs = sa.select(Run.conversation_id, Run.id).where(
        Run.conversation_id.in_(ids),
        _was_served(session, actor, given) if given else failed | Run.unanswered,
    )
    return dict(session.execute(runs.order_by(Run.created_at.desc())).all())


def summaries(
    session: Session, actor: Actor, found: Sequence[Conversation]
) -> list[ConversationSummary]:
    questions = defaultdict(list)
    theirs = sa.select(Run.conversation_id, Run.question).order_by(Run.created_at)
    theirs = theirs.where(Run.conversation_id.in_([x.id for x in found]))
    for id, question in session.execute(theirs.where(addresses.in_domains(actor, Run))):
        questions[id].append(question)
    return [
        ConversationSummary.model_validate(
            {
                name: getattr(x, name)
                for name in ("id", "app", "outcome", "created_at", "updated_at")
            }
            | {
                "conversation_id": x.name,
                "question": next(filter(None, questions[x.id]), None),
                "run_count": len(questions[x.id]),
            }
        )
        for x in found
    ]


def run_summary(run: Run, calls: Sequence[Call]) -> RunSummary:
    plain = ("id", "conversation_id", "app", "domain", "question", "created_at")
    outcome = record.outcome_of(run.outcome, [call.outcome for call in calls])
    derived = {"run_id": run.name or run.id, "outcome": outcome}
    return RunSummary.model_validate({name: getattr(run, name) for name in plain} | derived)


def _was_served(session: Session, actor: Actor, id: str) -> sa.ColumnElement[bool]:
    lesson = repository.get(session, actor, id)
    served = sa.select(Serving.run_id).filter_by(item_id=lesson.id)
    return Run.id.in_(served.union(retrievals.runs_with(lesson)))


def runs_served(db: Database, actor: Actor, id: str, page: PageRequest) -> Page[RunSummary]:
    with db.read() as session:
        query = addresses.in_reach(actor, Run).where(_was_served(session, actor, id))
        runs, cursor = newest_first(session, query, Run.id, page)
        items = [run_summary(run, record.calls_of(session, run)) for run in runs]
    return Page(items=items, next_cursor=cursor)
