"""Adds, changes and removes providers. Each change holds here at once."""

from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.adapters.llm.provider import Provider
from app.core.providers.models import StoredProvider
from app.core.providers.registry import DEFAULT, Providers
from app.core.workspaces.models import App
from app.features.providers.schemas import ProviderCreate, ProviderOut, ProviderUpdate
from app.kit.clock import new_id, now
from app.kit.database.engine import STORE_LOCK, Database
from app.kit.errors import Conflict, Invalid, NotFound
from app.kit.jobs.models import Job
from app.kit.messages import say


def _described(providers: Providers, provider: Provider, row: StoredProvider | None) -> ProviderOut:
    return ProviderOut(
        id=row.id if row else DEFAULT,
        name=provider.name,
        base_url=provider.without_key(provider.base_url.encode()).decode(),
        has_key=bool(provider.api_key),
        models=list(provider.models),
        store_model=row.store_model if row else None,
        default=provider == providers.default,
        from_settings=provider.from_settings,
    )


def list_all(db: Database, providers: Providers) -> list[ProviderOut]:
    providers.refresh()
    with db.read() as session:
        rows = session.scalars(sa.select(StoredProvider).order_by(StoredProvider.created_at)).all()
    configured = [_described(providers, x, None) for x in filter(None, [providers.configured])]
    return configured + [_described(providers, row.provider, row) for row in rows]


def _is_configured(providers: Providers, id: str) -> bool:
    return id == DEFAULT and providers.configured is not None


def _find(session: Session, providers: Providers, id: str) -> StoredProvider:
    """By its id or its name."""
    if _is_configured(providers, id):
        raise Conflict(
            "This provider comes from the HINDSIGHT_GATEWAY_ settings.",
            "Change them there, and restart.",
        )
    named = sa.select(StoredProvider).filter_by(name=id)
    if (row := session.get(StoredProvider, id) or session.scalar(named)) is None:
        raise NotFound("There is no such provider.", "List them with GET /providers.", field="id")
    return row


def get(db: Database, providers: Providers, id: str) -> tuple[Provider, ProviderOut]:
    if providers.configured and id == DEFAULT:
        return providers.configured, _described(providers, providers.configured, None)
    with db.read() as session:
        row = _find(session, providers, id)
    return row.provider, _described(providers, row.provider, row)


@contextmanager
def _changing(db: Database, providers: Providers) -> Iterator[Session]:
    with db.write(STORE_LOCK) as session:
        yield session
    providers.refresh()
    # They may be waiting out a fault that has just been mended.
    waiting = sa.update(Job).where(Job.kind.in_(("read", "reflect", "replay")), Job.lease.is_(None))
    with db.write(None) as session:
        session.execute(waiting.values(run_at=now()))


def _require_free_name(session: Session, providers: Providers, name: str) -> None:
    taken = session.scalar(sa.select(StoredProvider.id).filter_by(name=name))
    if taken or _is_configured(providers, name):
        raise Conflict("A provider has this name already.", "Choose another.", field="name")


def _give_up_store_model(session: Session, providers: Providers) -> None:
    if providers.configured_model:
        raise Conflict(
            "The store's model comes from the HINDSIGHT_LLM_ settings.",
            "Change them there, or remove them, and restart.",
            field="store_model",
        )
    session.execute(sa.update(StoredProvider).values(store_model=None))


def create(db: Database, providers: Providers, request: ProviderCreate) -> ProviderOut:
    row = StoredProvider(id=new_id(), **request.model_dump() | {"models": request.models or []})
    with _changing(db, providers) as session:
        _require_free_name(session, providers, request.name)
        if request.store_model:
            _give_up_store_model(session, providers)
        session.add(row)
    return _described(providers, row.provider, row)


def _apply(row: StoredProvider, request: ProviderUpdate) -> None:
    changes = request.model_dump(exclude_unset=True)
    if row.api_key and request.base_url not in (None, row.base_url) and "api_key" not in changes:
        raise Invalid(
            "A key goes only to the address that it was entered with.",
            "Send the key again with the new address.",
            field="api_key",
        )
    for name, value in changes.items():
        setattr(row, name, value or [] if name == "models" else value)


def preview(db: Database, providers: Providers, id: str, request: ProviderUpdate) -> StoredProvider:
    """It as `update` would leave it. Nothing is stored."""
    with db.read() as session:
        row = _find(session, providers, id)
        session.expunge(row)
    _apply(row, request)
    return row


def update(db: Database, providers: Providers, id: str, request: ProviderUpdate) -> ProviderOut:
    with _changing(db, providers) as session:
        row = _find(session, providers, id)
        if request.name and request.name != row.name:
            _require_free_name(session, providers, request.name)
            theirs = sa.update(App).filter_by(provider=row.name)
            session.execute(theirs.values(provider=request.name))
        if request.store_model:
            _give_up_store_model(session, providers)
        _apply(row, request)
    return _described(providers, row.provider, row)


def delete(
    db: Database, providers: Providers, id: str, successor: tuple[str, str] | None = None
) -> None:
    """`successor` is the id of a provider, and the model with which the store learns from now on."""
    with _changing(db, providers) as session:
        row = _find(session, providers, id)
        using = sa.select(App.name).filter_by(provider=row.name, revoked_at=None)
        if names := session.scalars(using.limit(10)).all():
            raise Conflict(
                say("These keys send their calls to it: {names}.", names=", ".join(names)),
                "Give them another provider, or none, first.",
            )
        if successor:
            _give_up_store_model(session, providers)
            _find(session, providers, successor[0]).store_model = successor[1]
        session.delete(row)
    db.forget_deleted()
