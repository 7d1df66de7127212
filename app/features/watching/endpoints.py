from app.features.api.dependencies import DatabaseDep
from app.features.api.routing import Reviewer, api_router
from app.features.watching import evidence
from app.features.watching.evidence import Adherence, Preview, PreviewRequest

router = api_router("Watching")


@router.get("/experiences/{id}/adherence")
def get_adherence(db: DatabaseDep, actor: Reviewer, id: str) -> Adherence:
    """How often live runs have followed the item, and missed it, since its last change."""
    return evidence.adherence(db, actor, id)


@router.post("/checks/preview")
def preview_check(db: DatabaseDep, actor: Reviewer, body: PreviewRequest) -> Preview:
    """Which recent calls a check would have found, and so stopped if its lesson were enforced."""
    return evidence.preview(db, actor, body)
