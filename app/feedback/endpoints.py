from app.feedback import service
from app.feedback.schemas import FeedbackReply, FeedbackRequest
from app.web.routing import Caller, IdempotencyKey, Rt, api_router

router = api_router("Feedback")


@router.post("/feedback")
def give_feedback(
    rt: Rt, actor: Caller, body: FeedbackRequest, key: IdempotencyKey = None
) -> FeedbackReply:
    """Say how a run went. It counts once: a later verdict replaces the earlier one."""
    return service.give(rt.db, actor, body, key)
