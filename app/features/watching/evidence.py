"""What was seen of an item in live traffic, and what a check would have found there."""

from datetime import datetime

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.core.knowledge import checks, repository
from app.core.knowledge.checks import Check
from app.core.knowledge.schemas import Domain
from app.core.knowledge.tool_names import Tools
from app.core.record import addresses, observations
from app.core.record.models import Message, Run
from app.core.record.observations import Observation
from app.core.workspaces.actor import Actor
from app.kit.database.engine import Database
from app.kit.inputs import Input, Name, example
from app.kit.priority import yielding
from app.kit.text import shorten

PREVIEWED_RUNS = 1000
MAX_SHOWN, SHOWN_CHARS = 20, 500


class RunLink(BaseModel):
    run_id: str = Field(description="Ours.")
    conversation_id: str
    created_at: datetime


class Adherence(BaseModel):
    since: datetime | None = Field(description="Its last change. Null if it was never on.")
    followed: int = Field(0, description="Runs on its subject that kept to it.")
    stopped: int = Field(0, description="Of those, the ones in which enforcement had to step in.")
    missed: int = 0
    misses: list[RunLink] = Field([], description="The latest twenty.")


class PreviewRequest(Input):
    model_config = example(check={"tool": "bash", "pattern": r"migrate.*\bprod"})

    check: Check
    only_for: Name | None = Field(None, description="Look only at this app's calls.")
    domain: Domain | None = None


class FoundCall(RunLink):
    app: str
    arguments: str


class Preview(BaseModel):
    calls: int = Field(
        description="Of that tool, in the latest 1,000 runs. A run's repeats count once."
    )
    found: int = Field(description="Those that the check takes for the mistake.")
    latest: list[FoundCall] = Field(description="Twenty of those at most.")


def adherence(db: Database, actor: Actor, id: str) -> Adherence:
    with db.read() as session:
        item = repository.get(session, actor, id)
        if (since := observations.fixed_at(session, [item.id])) is None:
            return Adherence(since=None)
        counts = observations.counts(session, [item.id], since)
        missed = addresses.in_reach(actor, Run).join(Observation)
        missed = missed.where(
            Observation.item_id == item.id,
            Observation.result == "missed",
            Observation.created_at >= since,
        )
        runs = session.scalars(missed.order_by(Observation.created_at.desc()).limit(MAX_SHOWN))
        return Adherence(
            since=since,
            followed=counts["followed"] + counts["stopped"],
            stopped=counts["stopped"],
            missed=counts["missed"],
            misses=[
                RunLink(run_id=x.id, conversation_id=x.conversation_id, created_at=x.created_at)
                for x in runs
            ],
        )


def preview(db: Database, actor: Actor, request: PreviewRequest) -> Preview:
    named, pattern = Tools([request.check.tool]), request.check.pattern
    runs = addresses.in_reach(actor, Run).with_only_columns(
        Run.id, Run.conversation_id, Run.created_at, Run.app
    )
    runs = runs.where(Run.app == request.only_for) if request.only_for else runs
    if request.domain:
        # A request that names no domain is served every domain's items.
        runs = runs.where((Run.domain == request.domain) | Run.domain.is_(None))
    latest = runs.order_by(Run.created_at.desc()).limit(PREVIEWED_RUNS).subquery()
    made = sa.select(latest, Message.tool, Message.arguments).join(
        Message, Message.run_id == latest.c.id
    )
    with db.read() as session:
        rows = session.execute(made.where(Message.tool.is_not(None), ~Message.is_history))
        calls = {row for row in rows if named.has(row.tool)}
    found = [x for x in yielding(calls) if checks.finds(pattern, checks.texts_of(x.arguments))]
    return Preview(
        calls=len(calls),
        found=len(found),
        latest=[
            FoundCall(
                run_id=x.id,
                conversation_id=x.conversation_id,
                created_at=x.created_at,
                app=x.app,
                arguments=shorten(x.arguments or "", SHOWN_CHARS),
            )
            for x in sorted(found, key=lambda x: x.created_at, reverse=True)[:MAX_SHOWN]
        ],
    )
