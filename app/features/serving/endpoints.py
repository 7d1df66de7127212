from typing import Annotated

from fastapi import BackgroundTasks, Response
from fastapi.responses import PlainTextResponse

from app.features.api.dependencies import provided
from app.features.api.routing import Caller, Format, api_router
from app.features.serving.schemas import RetrieveReply, RetrieveRequest
from app.features.serving.service import Retriever

router = api_router("Retrieval")
RetrieverDep = Annotated[Retriever, provided(Retriever)]


@router.post("/retrieve", response_model=RetrieveReply)
def retrieve(
    retriever: RetrieverDep,
    actor: Caller,
    body: RetrieveRequest,
    background: BackgroundTasks,
    format: Format = "json",
) -> Response:
    """The lessons that apply, or none, and a block for the end of the system prompt."""
    reply = retriever.retrieve(actor, body, background.add_task)
    if format == "text":
        return PlainTextResponse(reply.prompt, headers={"X-Retrieval-Id": reply.retrieval_id})
    return Response(reply.model_dump_json(), media_type="application/json")
