from fastapi import Response
from fastapi.responses import PlainTextResponse

from app.retrieval import service
from app.retrieval.schemas import RetrieveReply, RetrieveRequest
from app.web.routing import Caller, Format, Rt, api_router

router = api_router("Retrieval")


@router.post("/retrieve", response_model=RetrieveReply)
def retrieve(rt: Rt, actor: Caller, body: RetrieveRequest, format: Format = "json") -> Response:
    """The lessons that apply, or none, and a block for the end of the system prompt."""
    reply = service.retrieve(rt, actor, body)
    if format == "text":
        return PlainTextResponse(reply.prompt, headers={"X-Retrieval-Id": reply.retrieval_id})
    return Response(reply.model_dump_json(), media_type="application/json")
