"""Learns from conversations that took place before the store was connected."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from app.adapters.dify import DifyClient
from app.core.runs import verdicts
from app.core.runs.models import Run
from app.core.runs.tombstones import WasErased
from app.core.workspaces.actor import background_actor
from app.core.workspaces.models import DifyConnection
from app.entry.dify import messages
from app.kit.database.engine import Database


def conversations(dify: DifyClient, users: Iterable[str]) -> list[tuple[str, str]]:
    """The conversations of the named users and of all who ever rated: Dify can't list its users."""
    raters = {
        dify.user_of(item.from_end_user_id) for item in dify.feedbacks() if item.from_end_user_id
    }
    return [
        (id, user)
        for user in sorted(filter(None, {*users, *raters}))
        for id in dify.conversations(user)
    ]


def take_in(
    db: Database, connection: DifyConnection, dify: DifyClient, conversation_id: str, user: str
) -> Iterator[Run]:
    for message in dify.messages(conversation_id, user):
        taken = None
        with suppress(WasErased), db.write(connection.workspace_id) as session:
            actor = background_actor(session, connection.workspace_id, connection.name)
            run = messages.take_in(session, actor, message, connection.domain, user)
            if message.feedback and "rating" not in verdicts.standing_on(session, run):
                messages.rate(session, actor, run, message.feedback.get("rating"))
            taken = run
        if taken:
            yield taken
