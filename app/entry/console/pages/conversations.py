"""Finding a conversation, and reading it."""

from dataclasses import dataclass
from datetime import time
from typing import Annotated

import sqlalchemy as sa
from fastapi import Query, Request, Response
from sqlalchemy.orm import Session

from app.core.knowledge import replacing, repository
from app.core.knowledge.models import Item
from app.core.record import addresses
from app.core.record.models import Run
from app.core.workspaces.actor import Actor
from app.entry.console import lists, zones
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, LlmsDep
from app.features.api.routing import Reviewer
from app.features.learning import examples, teaching
from app.features.record import listing, reading
from app.features.record.schemas import ConversationFilter, RunOut
from app.kit import paging
from app.kit.database.engine import Database
from app.kit.inputs import Input, Name, Names

router = console_router()

TURNS_A_PAGE = 30
MAX_PERSONAL = 100


class Among(Input):
    """Only these conversations, or only those that were given this item."""

    ids: Names | None = None
    given: Name | None = None


@router.get("/conversations")
def conversations(request: Request, db: DatabaseDep, actor: Reviewer) -> Response:
    typed, zone = lists.filters(request), zones.zone_of(request)
    days = {
        name: zones.on_day(typed.get(name), at, zone, name)
        for name, at in (("since", time.min), ("until", time.max))
    }
    wanted, among = ConversationFilter.model_validate(typed | days), Among.model_validate(typed)
    with db.read() as session:
        query = listing.matching(session, actor, wanted, ids=among.ids, given=among.given)
        found, total = listing.page_of(session, actor, query, wanted), paging.count(session, query)
    return page(request, "conversations", found=found, total=total, typed=typed, among=among)


@dataclass(frozen=True)
class Turn:
    run: RunOut
    # What an example of it would have as its question, and the one app that would get it.
    question: str
    only_for: str | None
    # What a reviewer has said of its answer, if that still stands.
    taught: str | None
    version: str


def _turn(session: Session, run: RunOut) -> Turn:
    stored = session.get_one(Run, run.id)
    said = [verdict for verdict in run.verdicts if verdict.source == "reviewer"]
    taught = said[-1].outcome if said and not said[-1].withdrawn else None
    version = teaching.version_of(session, stored) if taught else ""
    return Turn(run, examples.question_of(session, stored), stored.served_app, taught, version)


def _start_of_page_with(db: Database, actor: Actor, id: str, run_id: str) -> int:
    with db.read() as session:
        found = addresses.get_conversation(session, actor, id)
        theirs = sa.select(Run.id).filter_by(conversation_id=found.id)
        ids = session.scalars(theirs.order_by(Run.created_at, Run.id)).all()
    return ids.index(run_id) // TURNS_A_PAGE * TURNS_A_PAGE if run_id in ids else 0


def _kept_for_its_user(session: Session, actor: Actor, id: str) -> list[Item]:
    found = addresses.get_conversation(session, actor, id)
    if not found.end_user:
        return []
    theirs = repository.in_workspace(actor).filter_by(for_user=found.end_user, only_for=found.app)
    theirs = theirs.where(Item.status.in_(replacing.IN_PLAY)).order_by(Item.said_at.desc())
    return list(session.scalars(theirs.limit(MAX_PERSONAL)))


@router.get("/conversations/{id}")
def conversation(
    request: Request,
    db: DatabaseDep,
    llms: LlmsDep,
    actor: Reviewer,
    id: str,
    start: Annotated[int, Query(ge=0, le=10**6)] = 0,
    turn: str = "",
) -> Response:
    """`turn` opens the page that has that run."""
    start = _start_of_page_with(db, actor, id, turn) if turn else start
    found = reading.conversation(db, actor, id, slice(start, start + TURNS_A_PAGE))
    with db.read() as session:
        turns = [_turn(session, run) for run in found.runs]
        personal = _kept_for_its_user(session, actor, found.id)
    return page(
        request,
        "conversation",
        conversation=found,
        turns=turns,
        personal=personal,
        start=start,
        step=TURNS_A_PAGE,
        has_model=bool(llms),
    )
