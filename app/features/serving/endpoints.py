from fastapi import Response
from fastapi.responses import PlainTextResponse
from starlette.background import BackgroundTask

from app.features.api.dependencies import DatabaseDep, SearcherDep
from app.features.api.routing import Caller, Format, api_router
from app.features.feedback import turns
from app.features.serving import service
from app.features.serving.schemas import RetrieveReply, RetrieveRequest

router = api_router("Retrieval")


@router.post("/retrieve", response_model=RetrieveReply)
def retrieve(
    db: DatabaseDep,
    searcher: SearcherDep,
    actor: Caller,
    body: RetrieveRequest,
    format: Format = "json",
) -> Response:
    """The lessons that apply, or none, and a block for the end of the system prompt."""
    reply = service.retrieve(db, searcher, actor, body)
    note = None
    if body.conversation_id:
        turn = turns.Turn(
            body.run_id or reply.retrieval_id, body.query, conversation_id=body.conversation_id
        )
        # After the reply has gone: the answer must not wait for the workspace's lock.
        note = BackgroundTask(turns.note_alone, db, actor, turn)
    if format == "text":
        return PlainTextResponse(
            reply.prompt, headers={"X-Retrieval-Id": reply.retrieval_id}, background=note
        )
    return Response(reply.model_dump_json(), media_type="application/json", background=note)
