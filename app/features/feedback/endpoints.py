from app.features.api.dependencies import DatabaseDep
from app.features.api.routing import Caller, IdempotencyKey, api_router
from app.features.feedback import service
from app.features.feedback.effect import Effect, effect_of
from app.features.feedback.schemas import FeedbackReply, FeedbackRequest

router = api_router("Feedback")


@router.post("/feedback")
def give_feedback(
    db: DatabaseDep, actor: Caller, body: FeedbackRequest, key: IdempotencyKey = None
) -> FeedbackReply:
    """Say how a run went. It counts once: a later verdict replaces the earlier one."""
    return service.give(db, actor, body, key)


@router.get("/experiences/{id}/effect")
def get_effect(db: DatabaseDep, actor: Caller, id: str) -> Effect:
    """Whether runs go better with the lesson than without it."""
    return effect_of(db, actor, id)
