"""Digests of what was erased, so that it does not come back late, or as a later call's history."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, Session, mapped_column

from app.core.record.addresses import Address
from app.core.record.models import Conversation, NameKind
from app.kit.clock import now
from app.kit.database.columns import Base, WorkspaceId
from app.kit.database.engine import upsert
from app.kit.errors import Conflict
from app.kit.text import digest

# The role and the digest of each message in one turn.
TurnDigests = Sequence[tuple[str, str]]


class Tombstone(Base):
    __tablename__ = "tombstones"

    key: Mapped[str] = mapped_column(primary_key=True)
    # Whose turn it was, or empty. Somebody else may say the same.
    end_user: Mapped[str] = mapped_column(primary_key=True)
    workspace_id: Mapped[WorkspaceId]
    erased_at: Mapped[datetime]


class WasErased(Conflict):
    def __init__(self) -> None:
        super().__init__("It was erased while it was on its way.", "Nothing was stored.")


_ERASED = sa.select(Tombstone.key).where(Tombstone.key.in_(sa.bindparam("keys", expanding=True)))
_ERASED_SINCE = _ERASED.where(Tombstone.erased_at >= sa.bindparam("since"))


def _leave(session: Session, workspace_id: int, key: str, end_user: str | None = None) -> None:
    row = {"key": key, "end_user": end_user or "", "workspace_id": workspace_id, "erased_at": now()}
    session.connection().execute(
        upsert(session.get_bind().dialect.name, Tombstone, "erased_at"), row
    )


def for_name(session: Session, workspace_id: int, kind: NameKind, name: str | None) -> None:
    """Whatever was asked under this name until now will not be stored."""
    if name:
        _leave(session, workspace_id, digest(workspace_id, kind, name))


def refuse_if_erased(session: Session, workspace_id: int, address: Address) -> None:
    names = [
        ("run", address.run),
        ("run", address.message_id),
        ("conversation", address.conversation or address.conversation_id),
        ("user", address.end_user),
    ]
    keys = [digest(workspace_id, kind, name) for kind, name in names if name]
    if keys and session.connection().scalar(
        _ERASED_SINCE, {"keys": keys, "since": address.asked_at}
    ):
        raise WasErased


def _ends(turn: TurnDigests) -> tuple[str | None, str | None]:
    """Its question and its answer."""
    last = dict(turn)
    return last.get("user"), last.get("assistant")


def _keys(workspace_id: int, turn: TurnDigests, whose: str | None) -> list[str]:
    """An app may reword the question in its history, so a known speaker's answer tells too."""
    question, answer = _ends(turn)
    keys = [digest(workspace_id, "turn", question, answer)] if question or answer else []
    return keys + ([digest(workspace_id, "answer", whose, answer)] if whose and answer else [])


def for_turns(
    session: Session,
    workspace_id: int,
    turns: Iterable[TurnDigests],
    end_user: str | None,
    conversation: str | None,
) -> None:
    for turn in turns:
        for key in _keys(workspace_id, turn, end_user or conversation):
            _leave(session, workspace_id, key, end_user)


def erased_among(
    session: Session, conversation: Conversation, turns: Mapping[int, TurnDigests]
) -> set[int]:
    """Which of these turns of a call's history were erased."""
    workspace_id = conversation.workspace_id
    whose = conversation.end_user or conversation.name or conversation.id
    keys = {
        # A run that only retrieved was erased without its answer.
        at: {*_keys(workspace_id, turn, whose), *_keys(workspace_id, _asked(turn), None)}
        for at, turn in turns.items()
    }
    if not (wanted := set().union(*keys.values())):
        return set()
    query = sa.select(Tombstone.key).where(Tombstone.key.in_(wanted))
    if conversation.end_user:
        query = query.where(Tombstone.end_user.in_(("", conversation.end_user)))
    found = set(session.scalars(query))
    return {at for at, own in keys.items() if own & found}


def erased_names(session: Session, workspace_id: int, names: Sequence[str]) -> set[str]:
    """Which of these names of runs were erased."""
    keys = {digest(workspace_id, "run", name): name for name in names}
    return {keys[key] for key in session.scalars(_ERASED, {"keys": list(keys)})}


def erased_runs(
    session: Session,
    conversation: Conversation,
    names: Sequence[Sequence[str]],
    turns: Sequence[TurnDigests],
) -> set[int]:
    """Which of these imported turns were erased, by their names or by their words."""
    named = erased_names(session, conversation.workspace_id, [x for own in names for x in own])
    # Without a user, others may have said just the same.
    worded = (
        erased_among(session, conversation, dict(enumerate(turns)))
        if conversation.end_user
        else set()
    )
    return {at for at, own in enumerate(names) if named.intersection(own)} | worded


def _asked(turn: TurnDigests) -> TurnDigests:
    return [(role, key) for role, key in turn if role == "user"]
