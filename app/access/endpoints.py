from app.access import service
from app.access.rules import Rules
from app.access.schemas import AppCreate, AppCreated, AppOut, Scene
from app.paging import Page
from app.web.routing import Admin, Caller, Reviewer, Rt, api_router

router = api_router("Access")


@router.post("/apps", status_code=201)
def create_app(rt: Rt, actor: Admin, body: AppCreate) -> AppCreated:
    """Make a key, and its workspace if that is new. The key is shown only here."""
    return service.create_app(rt.db, actor, body)


@router.get("/apps")
def list_apps(rt: Rt, actor: Admin) -> Page[AppOut]:
    return Page(items=service.list_apps(rt.db, actor))


@router.delete("/apps/{id}", status_code=204)
def revoke_app(rt: Rt, actor: Admin, id: str) -> None:
    """Revoke the app's key. What it wrote stays."""
    service.revoke_app(rt.db, actor, id)


@router.get("/settings")
def get_settings(actor: Caller) -> Rules:
    return actor.rules


@router.patch("/settings")
def change_settings(rt: Rt, actor: Admin, body: Rules) -> Rules:
    """Change the rules that are named, and keep the rest."""
    return service.change_rules(rt.db, actor, body.model_dump(exclude_unset=True))


@router.get("/scenes")
def list_scenes(actor: Caller) -> Page[Scene]:
    return Page(items=[Scene(slug=slug, label=label) for slug, label in actor.scenes.items()])


@router.post("/scenes", status_code=201)
def add_scene(rt: Rt, actor: Reviewer, body: Scene) -> Scene:
    return service.add_scene(rt.db, actor, body)
