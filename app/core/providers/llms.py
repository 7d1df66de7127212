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

    def of_agent(self, name: str | None) -> Llm | None:
        """The model that an agent ran on or, failing that, the one that writes answers here."""
        listed = (model for provider in self.providers.all for model in provider.models)
        for model in filter(None, [name, next(listed, None)]):
            with suppress(Problem):
                return self.at(self.providers.choose(None, model), model)
        return self.get("drafter")
