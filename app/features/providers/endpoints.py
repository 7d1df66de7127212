from app.features.api.dependencies import DatabaseDep, LlmsDep, ProvidersDep
from app.features.api.routing import Operator, api_router
from app.features.providers import checking, service
from app.features.providers.schemas import (
    Check,
    CheckRequest,
    ProviderCreate,
    ProviderOut,
    ProviderUpdate,
)
from app.kit.paging import Page

router = api_router("Providers")


@router.post("/providers", status_code=201)
def add_provider(
    db: DatabaseDep, providers: ProvidersDep, _: Operator, body: ProviderCreate
) -> ProviderOut:
    """It serves every workspace. Nothing is sent to it yet."""
    return service.create(db, providers, body)


@router.get("/providers")
def list_providers(db: DatabaseDep, providers: ProvidersDep, _: Operator) -> Page[ProviderOut]:
    return Page(items=service.list_all(db, providers))


@router.get("/providers/{id}")
def get_provider(db: DatabaseDep, providers: ProvidersDep, _: Operator, id: str) -> ProviderOut:
    """By its id or its name, as in the routes below."""
    return service.get(db, providers, id)[1]


@router.patch("/providers/{id}")
def update_provider(
    db: DatabaseDep, providers: ProvidersDep, _: Operator, id: str, body: ProviderUpdate
) -> ProviderOut:
    return service.update(db, providers, id, body)


@router.delete("/providers/{id}", status_code=204)
def remove_provider(db: DatabaseDep, providers: ProvidersDep, _: Operator, id: str) -> None:
    service.delete(db, providers, id)


@router.post("/providers/{id}/test")
def test_provider(
    db: DatabaseDep, llms: LlmsDep, _: Operator, id: str, body: CheckRequest
) -> Check:
    """Ask one of its models for a word, and say what is wrong if that fails."""
    return checking.check_stored(db, llms, id, body.model)
