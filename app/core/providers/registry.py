"""The providers as this replica knows them, and which of them a call goes to."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import sqlalchemy as sa
from sqlalchemy.exc import SQLAlchemyError

from app.adapters.llm.provider import Provider
from app.core.providers.models import StoredProvider
from app.kit.database.engine import Database
from app.kit.errors import Forbidden, NotFound, Unavailable
from app.kit.messages import say
from app.kit.settings import Settings

DEFAULT = "default"
REFRESH_SECONDS = 2


class Providers:
    """It answers from memory, so that a call can be routed while the database is away."""

    def __init__(self, db: Database | None, settings: Settings) -> None:
        self._db = db
        self._stored: Sequence[StoredProvider] = ()
        self._refreshing = threading.Lock()
        # What the GATEWAY_ settings give, and the LLM_ settings.
        self.configured: Provider | None = None
        self.configured_model: tuple[Provider, str] | None = None
        if url := settings.gateway_base_url:
            key, models = settings.gateway_api_key, tuple(settings.gateway_models)
            self.configured = Provider(DEFAULT, url, key, models, "HINDSIGHT_GATEWAY")
        if settings.llm_base_url and settings.llm_model:
            own = Provider("LLM", settings.llm_base_url, settings.llm_api_key, (), "HINDSIGHT_LLM")
            self.configured_model = own, settings.llm_model
        self.refresh()

    def refresh(self) -> None:
        if self._db:
            with self._refreshing, self._db.read() as session:
                oldest_first = sa.select(StoredProvider).order_by(StoredProvider.created_at)
                self._stored = session.scalars(oldest_first).all()

    @contextmanager
    def following_changes(self) -> Iterator[None]:
        """Another replica may be the one that is told of them."""
        stopping = threading.Event()

        def follow() -> None:
            while not stopping.wait(REFRESH_SECONDS):
                with suppress(SQLAlchemyError):
                    self.refresh()

        threading.Thread(target=follow, daemon=True).start()
        try:
            yield
        finally:
            stopping.set()

    @property
    def all(self) -> list[Provider]:
        return [*filter(None, [self.configured]), *(row.provider for row in self._stored)]

    @property
    def default(self) -> Provider | None:
        """That of the settings, or else the oldest that takes any model."""
        return self.configured or next((x for x in self.all if not x.models), None)

    @property
    def store_model(self) -> tuple[Provider, str] | None:
        chosen = ((row.provider, row.store_model) for row in self._stored if row.store_model)
        return self.configured_model or next(chosen, None)

    def choose(self, of_key: str | None, model: object) -> Provider:
        """The key's own, or the one that lists the model, or the default."""
        known = self.open_to(of_key)
        chosen = next((x for x in known if of_key or model in x.models), self.default)
        # The settings' list limits every key. Other lists only say where a model is.
        if chosen is None or (chosen.from_settings and not chosen.takes(model)):
            listed = ", ".join(name for provider in known for name in provider.models)
            raise Forbidden(
                "The operator has not allowed this model.",
                say("Use one of {choices}.", choices=listed),
                field="model",
            )
        return chosen

    def open_to(self, of_key: str | None) -> list[Provider]:
        """Those that a key with this `provider` reaches. There is at least one."""
        if not (known := self.all):
            raise NotFound(
                "The gateway has no provider.",
                "Add one with POST /providers, or set HINDSIGHT_GATEWAY_BASE_URL and restart.",
            )
        if not (reached := [x for x in known if of_key in (None, x.name)]):
            raise Unavailable(
                say("This key's provider, {name}, is not known here.", name=of_key),
                "If it was just added, try again. Otherwise give the key another.",
                retry_after=REFRESH_SECONDS,
            )
        return reached
