"""The store's own models, by role. They follow the providers without a restart."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import get_args

from anyio.from_thread import BlockingPortal

from app.adapters.llm.client import Llm, LlmRole
from app.adapters.llm.provider import Provider
from app.core.providers.registry import Providers
from app.kit.errors import Problem
from app.kit.settings import Settings


class Llms(Mapping[LlmRole, Llm]):
    """Empty while the store has no model."""

    def __init__(self, portal: BlockingPortal, settings: Settings, providers: Providers) -> None:
        self.providers = providers
        self._portal, self._settings = portal, settings
        # Roles with the same model share what was learned about its options.
        self._client = lru_cache(50)(self._new_client)

    def _new_client(self, provider: Provider, model: str, use: str) -> Llm:
        context = None if use == "agent" else self._settings.llm_context_tokens
        return Llm(self._portal, provider, model, context, self._settings.llm_reply_tokens)

    def __getitem__(self, role: LlmRole) -> Llm:
        if (own := self.providers.store_model) is None:
            raise KeyError(role)
        provider, model = own
        # The selector has a client of its own: missing its short deadline is no outage.
        use = "selector" if role == "selector" else "store"
        return self._client(provider, getattr(self._settings, f"{role}_model") or model, use)

    def __iter__(self) -> Iterator[LlmRole]:
        return iter(get_args(LlmRole) if self.providers.store_model else ())

    def __len__(self) -> int:
        return len(list(iter(self)))

    def at(self, provider: Provider, model: str) -> Llm:
        """A model in the agent's seat."""
        return self._client(provider, model, "agent")

    def of_agent(self, model: str | None, provider: str | None = None) -> Llm | None:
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
