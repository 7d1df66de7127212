from fastapi import Response
from fastapi.responses import PlainTextResponse
from starlette.background import BackgroundTask

from app.feedback import turns
from app.retrieval import service
from app.retrieval.schemas import RetrieveReply, RetrieveRequest
from app.web.head_start import Begun
from app.web.routing import Caller, Format, Rt, api_router

router = api_router("Retrieval")


@router.post("/retrieve", response_model=RetrieveReply)
def retrieve(
    rt: Rt, actor: Caller, body: RetrieveRequest, begun: Begun, format: Format = "json"
) -> Response:
    """The lessons that apply, or none, and a block for the end of the system prompt."""
    reply = service.retrieve(rt, actor, body, begun)
    note = None
    if body.conversation_id:
        turn = turns.Turn(
            body.run_id or reply.retrieval_id, body.query, conversation_id=body.conversation_id
        )
        # After the reply has gone: the answer must not wait for the workspace's lock.
        note = BackgroundTask(turns.note_alone, rt.db, actor, turn)
    if format == "text":
        return PlainTextResponse(
            reply.prompt, headers={"X-Retrieval-Id": reply.retrieval_id}, background=note
        )
    return Response(reply.model_dump_json(), media_type="application/json", background=note)
