"""The store's own models, by role. They follow the providers without a restart."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from threading import Lock
from typing import get_args

import anyio
from anyio.from_thread import BlockingPortal
from cachetools import LRUCache, cached

from app.adapters.llm.client import Client, list_models
from app.adapters.llm.provider import Provider
from app.adapters.llm.upstream import Upstream
from app.core.providers.budget import Role
from app.core.providers.registry import Providers
from app.kit.database.engine import Database
from app.kit.errors import Problem
from app.kit.settings import Settings


class Llms(Mapping[Role, Client]):
    """Empty while the store has no model."""

    def __init__(self, portal: BlockingPortal, settings: Settings, db: Database | None) -> None:
        """Without a database, only the settings' providers are known."""
        self.db, self.providers = db, Providers(db, settings)
        self.seconds = settings.llm_timeout_seconds
        self._portal, self._settings = portal, settings
        self._upstream = Upstream(seconds=None)
        portal.start_task_soon(self._close_at_the_end)
        # Roles with the same model share what was learned about its options. `lru_cache` would give
        # two threads that ask at once a client each.
        self._client = cached(LRUCache(50), lock=Lock())(self._new_client)

    async def _close_at_the_end(self) -> None:
        """The portal cancels this together with the calls that are under way."""
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await self._upstream.close()

    def _new_client(self, provider: Provider, model: str, use: str) -> Client:
        context = None if use == "agent" else self._settings.llm_context_tokens
        room = self._settings.llm_reply_tokens
        return Client(self._portal, self._upstream, provider, model, context, room)

    def __getitem__(self, role: Role) -> Client:
        if (own := self.providers.store_model) is None:
            raise KeyError(role)
        provider, model = own
        # The selector has a client of its own: missing its short deadline is no outage.
        use = "selector" if role == "selector" else "store"
        return self._client(provider, getattr(self._settings, f"{role}_model") or model, use)

    def __iter__(self) -> Iterator[Role]:
        return iter(get_args(Role) if self.providers.store_model else ())

    def __len__(self) -> int:
        return len(list(iter(self)))

    def listed_by(self, provider: Provider) -> list[str] | None:
        """The models that it says it has, if it gives a list. Raises LlmError."""
        return self._portal.call(list_models, self._upstream, provider)

    def at(self, provider: Provider, model: str) -> Client:
        """A model in the agent's seat."""
        return self._client(provider, model, "agent")

    def of_agent(self, model: str | None, provider: str | None = None) -> Client | None:
        """That model, wherever the gateway would find it, or else at the store's own endpoint.

        None if the operator has not allowed it there. Without a name, it is the model that writes answers here.
        """
        known = self.providers
        if not model:
            first = next((name for one in known.all for name in one.models), None)
            return self.of_agent(first) if first else self.get("drafter")
        if not known.all:
            return (
                self.at(known.store_model[0], model) if known.store_model and not provider else None
            )
        with suppress(Problem):
            if (chosen := known.choose(provider, model)).takes(model):
                return self.at(chosen, model)
        return None
