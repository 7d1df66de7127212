"""Keeps each workspace from what a provider stores for another. See `core/providers/owners.py`."""

from collections.abc import Collection, Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple

import sqlalchemy as sa
from cachetools import LRUCache

from app.core.providers.models import StoredOwner
from app.core.workspaces.actor import Actor
from app.entry.gateway.pools import TimeBudget, WorkerPool
from app.entry.gateway.protocols.base import Fields, ids_in
from app.entry.gateway.protocols.responses import is_reference
from app.kit.database.engine import Database
from app.kit.errors import NotFound, Unavailable
from app.kit.text import digest

REMEMBERED_IDS = 100_000
IDS_A_QUERY = 500
# An item with one of these is of use without its id.
_CONTENTS = ("content", "arguments", "output", "encrypted_content")
_OWNERS = sa.select(StoredOwner.__table__).where(
    StoredOwner.key.in_(sa.bindparam("keys", expanding=True))
)


class Owner(NamedTuple):
    workspace_id: int
    domain: str | None
    provider: str | None

    def admits(self, actor: Actor) -> bool:
        in_reach = not actor.domains or self.domain in actor.domains
        return self.workspace_id == actor.workspace_id and in_reach


def named_in(request: Fields) -> dict[str, bool]:
    """Each id in it, and whether that asks the provider for something that the request lacks."""
    named: dict[str, bool] = {}
    for id, holder, _ in ids_in(request):
        is_asked_for = (
            holder is request or is_reference(holder) or not any(map(holder.get, _CONTENTS))
        )
        named[id] = named.get(id, False) or is_asked_for
    return named


def as_rows(ids: Iterable[str], owner: Owner) -> list[Fields]:
    return [{"key": digest(id), **owner._asdict()} for id in ids]


class Ownership:
    """It lives on the event loop."""

    def __init__(self, db: Database, pool: WorkerPool) -> None:
        self._db, self._pool = db, pool
        # None for an id that was nobody's when we last looked.
        self._known: LRUCache[str, Owner | None] = LRUCache(REMEMBERED_IDS)

    def remember(self, ids: Iterable[str], owner: Owner) -> None:
        """From the moment that the provider gives them out. The call's write stores them."""
        self._known.update(dict.fromkeys(map(digest, ids), owner))

    async def check(
        self, actor: Actor, named: dict[str, bool], budget: TimeBudget | None
    ) -> dict[str, Owner]:
        """Refuses what is another's, and gives the owners. Without a budget, only memory is asked."""
        keys = {id: digest(id) for id in named}
        owners = {key: self._known[key] for key in keys.values() if key in self._known}

        def is_settled(id: str) -> bool:
            """Another replica may since have given it an owner, or another owner."""
            owner = owners.get(keys[id])
            return owner.admits(actor) if owner else keys[id] in owners and not named[id]

        unsure = [key for id, key in keys.items() if not is_settled(id)]
        if unsure and budget:
            found = await self._pool.run(actor.workspace_id, partial(self._read, unsure), budget)
            if found is not None:
                owners |= {key: found.get(key) or owners.get(key) for key in unsure}
                self._known.update(owners)
        if any(owner and not owner.admits(actor) for owner in owners.values()):
            raise NotFound("This key has nothing with that id.", "Check the id and the key.")
        if any(is_asked_for and keys[id] not in owners for id, is_asked_for in named.items()):
            raise Unavailable(
                "It names something that the provider keeps, and the database can't say whose that is.",
                "Try again shortly.",
                retry_after=2,
            )
        return {id: owner for id, key in keys.items() if (owner := owners.get(key))}

    def _read(self, keys: Collection[str]) -> dict[str, Owner]:
        found, waiting = dict[str, Owner](), iter(keys)
        with self._db.engine.connect() as connection:
            while some := list(islice(waiting, IDS_A_QUERY)):
                rows = connection.execute(_OWNERS, {"keys": some})
                found |= {key: Owner(*owner) for key, *owner in rows}
        return found
