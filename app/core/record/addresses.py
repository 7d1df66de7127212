"""Finds the run or the conversation that a caller means by its own ids, or by ours."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeVar

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.knowledge.audience import end_user as end_user
from app.core.record.models import Conversation, NameKind, Run, RunAlias
from app.core.workspaces.actor import Actor
from app.kit.clock import now
from app.kit.errors import Conflict, NotFound
from app.kit.text import digest

Named = TypeVar("Named", Run, Conversation)


@dataclass(frozen=True)
class Address:
    """Where a call belongs, as far as its caller says."""

    run: str | None = None
    conversation: str | None = None
    end_user: str | None = None
    domain: str | None = None
    message_id: str | None = None
    asked_at: datetime = field(default_factory=now)
    # Ours, for a conversation that the gateway has found or begun.
    conversation_id: str | None = None
    # The id of the run whose answer the call's history ends in.
    follows: str | None = None
    by_gateway: bool = False
    # Whether a caller waits, who can be told that an id fits several. If not, it begins another.
    may_refuse: bool = True


def in_domains(actor: Actor, model: type[Named]) -> sa.ColumnElement[bool]:
    return model.domain.in_(actor.domains) if actor.domains else sa.true()


def in_reach(actor: Actor, model: type[Named]) -> sa.Select[Named]:
    ours = model.workspace_id == actor.workspace_id
    return sa.select(model).where(ours, in_domains(actor, model))


def reaches(actor: Actor, found: Run | Conversation) -> bool:
    return not actor.domains or found.domain in actor.domains


def _ids_named(model: type[Named]) -> list[sa.Select[str]]:
    ours = sa.select(model.id).where(model.workspace_id == sa.bindparam("workspace_id"))
    return [ours.where(column == sa.bindparam("name")) for column in (model.id, model.name)]


def alias_for(kind: NameKind, name: str) -> str:
    return name if kind == "run" else digest(kind, name)


_ALIASED = sa.select(RunAlias.run_id).filter_by(
    workspace_id=sa.bindparam("workspace_id"), name=sa.bindparam("name")
)
# Built once, since every retrieval runs them.
_RUNS = sa.select(Run).where(Run.id.in_(sa.union_all(*_ids_named(Run), _ALIASED)))
_CONVERSATIONS = sa.select(Conversation).where(
    Conversation.id.in_(sa.union_all(*_ids_named(Conversation)))
)


def runs_named(session: Session, workspace_id: int, name: str) -> Sequence[Run]:
    return session.scalars(_RUNS, {"workspace_id": workspace_id, "name": name}).all()


def conversations_named(session: Session, workspace_id: int, name: str) -> Sequence[Conversation]:
    return session.scalars(_CONVERSATIONS, {"workspace_id": workspace_id, "name": name}).all()


def runs_aliased(session: Session, workspace_id: int, kind: NameKind, name: str) -> Sequence[Run]:
    query = sa.select(Run).where(Run.id.in_(_ALIASED))
    alias = alias_for(kind, name)
    return session.scalars(query, {"workspace_id": workspace_id, "name": alias}).all()


def _several_runs() -> Conflict:
    return Conflict(
        "This id fits several runs.",
        "Use the `X-Run-Id` of the gateway's reply, the `retrieval_id` that /retrieve returned, "
        "or the run's `id` from GET /conversations.",
        field="run_id",
    )


def _several_conversations() -> Conflict:
    return Conflict(
        "This id fits several conversations.",
        "Send `user` with it, or use the `id` from GET /conversations.",
        field="conversation_id",
    )


def get_run(session: Session, actor: Actor, name: str) -> Run:
    found = [run for run in runs_named(session, actor.workspace_id, name) if reaches(actor, run)]
    if len(found) > 1:
        raise _several_runs()
    if not found:
        raise NotFound(
            "This key has no such run, or it has expired.", "Check the id.", field="run_id"
        )
    return found[0]


def get_conversation(session: Session, actor: Actor, name: str) -> Conversation:
    named = conversations_named(session, actor.workspace_id, name)
    joined = (
        run.conversation for run in runs_aliased(session, actor.workspace_id, "conversation", name)
    )
    found = [x for x in named or set(joined) if reaches(actor, x)]
    if len(found) > 1:
        raise _several_conversations()
    if not found:
        raise NotFound(
            "This key has no such conversation, or it has expired.",
            "List them with GET /conversations.",
            field="id",
        )
    return found[0]


def _could_be(conversation: Conversation, address: Address) -> bool:
    """Whether nothing says that it is somebody else's, or another of theirs."""
    users = {conversation.end_user, address.end_user} - {None}
    names = {conversation.name, address.conversation} - {None}
    return len(users) < 2 and (len(names) < 2 or address.conversation == conversation.id)


def _the_one(fitting: Sequence[Named], address: Address, several: Conflict) -> Named | None:
    """Of several that could be meant, the one that was named in just this way."""

    def is_exact(found: Named) -> bool:
        conversation = found.conversation if isinstance(found, Run) else found
        names = conversation.end_user, conversation.name
        in_domain = address.domain in (None, found.domain)
        return in_domain and names == (address.end_user, address.conversation)

    if len(fitting) > 1:
        fitting = list(filter(is_exact, fitting))
        if len(fitting) != 1 and address.may_refuse:
            raise several
    return max(fitting, key=lambda found: found.id, default=None)


def run_among(named: Sequence[Run], actor: Actor, address: Address) -> Run | None:
    """Two calls with one id are one run, unless their users, conversations or keys differ."""
    fitting = [x for x in named if reaches(actor, x) and _could_be(x.conversation, address)]
    return _the_one(fitting, address, _several_runs())


def find_run(session: Session, actor: Actor, address: Address) -> Run | None:
    named = runs_named(session, actor.workspace_id, address.run) if address.run else []
    return run_among(named, actor, address)


def find_conversation(session: Session, actor: Actor, address: Address) -> Conversation | None:
    if not (name := address.conversation or address.conversation_id):
        return None
    fitting = [
        x
        for x in conversations_named(session, actor.workspace_id, name)
        if x.app == actor.name and reaches(actor, x) and _could_be(x, address)
    ]
    return _the_one(fitting, address, _several_conversations())


def conversation_at(session: Session, actor: Actor, address: Address) -> Conversation | None:
    """The one that a call with this address would go into, if it has begun."""
    run = find_run(session, actor, address)
    if run and (run.conversation.name or run.by_gateway):
        return run.conversation
    return find_conversation(session, actor, address) or (run.conversation if run else None)
