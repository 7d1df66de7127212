"""Finding a conversation, and reading it."""

from dataclasses import dataclass
from datetime import time
from functools import partial
from typing import Annotated

import sqlalchemy as sa
from fastapi import Query, Request, Response
from pydantic import Field
from sqlalchemy.orm import Session

from app.core.knowledge import replacing, repository
from app.core.knowledge.models import Item
from app.core.record import addresses, full_text
from app.core.record.models import Run
from app.core.workspaces.actor import Actor
from app.entry.console import lists, matches, zones
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, LlmsDep
from app.features.api.routing import Reviewer
from app.features.learning import examples, teaching
from app.features.record import listing, reading
from app.features.record.schemas import ConversationFilter, RunOut
from app.kit import paging
from app.kit.database.engine import Database
from app.kit.inputs import Name, Names

router = console_router()

TURNS_A_PAGE = 30
MAX_PERSONAL = 100


class Search(ConversationFilter):
    cursor: str | None = Field(None, pattern=paging.TIME_CURSOR)
    # Only these conversations, or only those that were given this item.
    ids: Names | None = None
    given: Name | None = None


@dataclass(frozen=True)
class Hit:
    """The turn for which a conversation is listed, and at which it opens."""

    run_id: str
    line: str = ""


def _hits(session: Session, actor: Actor, ids: list[str], wanted: Search) -> dict[str, Hit]:
    if q := wanted.q:
        best = ((id, full_text.best_message(session, id, q)) for id in ids)
        return {id: Hit(x[0], matches.excerpt(x[1], q)) for id, x in best if x}
    if wanted.given or wanted.ids or wanted.outcome == "failure":
        return {
            id: Hit(x) for id, x in listing.first_runs(session, actor, ids, wanted.given).items()
        }
    return {}


@router.get("/conversations")
def conversations(request: Request, db: DatabaseDep, actor: Reviewer) -> Response:
    typed, zone = lists.filters(request), zones.zone_of(request)
    days = {
        name: zones.on_day(typed.get(name), at, zone, name)
        for name, at in (("since", time.min), ("until", time.max))
    }
    wanted = Search.model_validate(typed | days)
    with db.read() as session:
        query = listing.matching(session, actor, wanted, ids=wanted.ids, given=wanted.given)
        found = listing.by_last_turn(session, actor, query, wanted)
        total = paging.count(session, query)
        hits = _hits(session, actor, [x.id for x in found.items], wanted)
    return page(
        request, "conversations", found=found, total=total, hits=hits, typed=typed, wanted=wanted
    )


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
    """`turn` opens the page that has that run. The words of `q` are marked."""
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
        marked=partial(matches.marked, searched=lists.filters(request).get("q", "")),
    )
