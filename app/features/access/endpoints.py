from app.core.workspaces.rules import Rules
from app.features.access import service
from app.features.access.schemas import AppCreate, AppCreated, AppOut, AppUpdate, Scene
from app.features.api.dependencies import DatabaseDep, ProvidersDep
from app.features.api.routing import Admin, Caller, Reviewer, api_router
from app.kit.paging import Page

router = api_router("Access")


@router.post("/apps", status_code=201)
def create_app(
    db: DatabaseDep, providers: ProvidersDep, actor: Admin, body: AppCreate
) -> AppCreated:
    """Make a key, and its workspace if that is new. The key is shown only here."""
    return service.create_app(db, providers, actor, body)


@router.get("/apps")
def list_apps(db: DatabaseDep, actor: Admin) -> Page[AppOut]:
    return Page(items=service.list_apps(db, actor))


@router.patch("/apps/{id}")
def update_app(
    db: DatabaseDep, providers: ProvidersDep, actor: Admin, id: str, body: AppUpdate
) -> AppOut:
    """Change the key's domains, or what it may do in the gateway."""
    return service.update_app(db, providers, actor, id, body)


@router.delete("/apps/{id}", status_code=204)
def revoke_app(db: DatabaseDep, actor: Admin, id: str) -> None:
    """Revoke the app's key. What it wrote stays."""
    service.revoke_app(db, actor, id)


@router.get("/settings")
def get_settings(actor: Caller) -> Rules:
    return actor.rules


@router.patch("/settings")
def change_settings(db: DatabaseDep, actor: Admin, body: Rules) -> Rules:
    """Change the rules that are named, and keep the rest."""
    return service.change_rules(db, actor, body.model_dump(exclude_unset=True))


@router.get("/scenes")
def list_scenes(actor: Caller) -> Page[Scene]:
    return Page(items=[Scene(slug=slug, label=label) for slug, label in actor.scenes.items()])


@router.post("/scenes", status_code=201)
def add_scene(db: DatabaseDep, actor: Reviewer, body: Scene) -> Scene:
    return service.add_scene(db, actor, body)
