from app.feedback import service
from app.feedback.effect import Effect, effect_of
from app.feedback.schemas import FeedbackReply, FeedbackRequest
from app.web.routing import Caller, IdempotencyKey, Rt, api_router

router = api_router("Feedback")


@router.post("/feedback")
def give_feedback(
    rt: Rt, actor: Caller, body: FeedbackRequest, key: IdempotencyKey = None
) -> FeedbackReply:
    """Say how a run went. It counts once: a later verdict replaces the earlier one."""
    return service.give(rt.db, actor, body, key)


@router.get("/experiences/{id}/effect")
def get_effect(rt: Rt, actor: Caller, id: str) -> Effect:
    """Whether runs go better with the lesson than without it."""
    return effect_of(rt.db, actor, id)
