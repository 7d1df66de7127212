"""Changes to an app's own prompt that would prevent a frequent mistake."""

from fastapi import Request, Response

from app.core.knowledge import repository
from app.core.knowledge.models import Item
from app.entry.console.addresses import go_back
from app.entry.console.forms import Form
from app.entry.console.rendering import page
from app.entry.console.routing import console_router
from app.features.api.dependencies import DatabaseDep, LlmsDep, SearcherDep
from app.features.api.routing import Reviewer
from app.features.insights import suggesting, suggestions

router = console_router()

CITED = 8


@router.get("/suggestions")
def suggestion_list(request: Request, db: DatabaseDep, actor: Reviewer) -> Response:
    offered = suggestions.listed(db, actor)
    cited = Item.id.in_({id for item in offered for id in item.lessons[:CITED]})
    with db.read() as session:
        lessons = {x.id: x for x in session.scalars(repository.in_workspace(actor).where(cited))}
    dismissed = suggestions.listed(db, actor, dismissed=True)
    return page(request, "suggestions", suggestions=offered, lessons=lessons, dismissed=dismissed)


@router.post("/suggestions")
def look_for_suggestions(
    request: Request,
    db: DatabaseDep,
    searcher: SearcherDep,
    llms: LlmsDep,
    actor: Reviewer,
    form: Form,
) -> Response:
    wanted = suggestions.SuggestRequest.model_validate(form.typed)
    suggesting.suggest(db, searcher, llms, actor, wanted.app or "", wanted.system_prompt)
    return go_back(request, "looked")


@router.post("/suggestions/{id}")
def decide(request: Request, db: DatabaseDep, actor: Reviewer, id: str, form: Form) -> Response:
    decided = suggestions.decide(db, actor, id, suggestions.Decision.model_validate(form.typed))
    return go_back(request, f"suggestion_{decided.status}")
