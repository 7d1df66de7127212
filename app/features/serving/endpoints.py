from typing import Annotated

from fastapi import BackgroundTasks, Response
from fastapi.responses import PlainTextResponse

from app.features.api.admission import RETRIEVAL, Admission
from app.features.api.dependencies import provided
from app.features.api.routing import Caller, Format, Limits, api_router
from app.features.serving.schemas import RetrieveReply, RetrieveRequest
from app.features.serving.service import Retriever, Work
from app.kit.web.bodies import MAX_TRACE_BYTES

router = api_router("Retrieval")
RetrieverDep = Annotated[Retriever, provided(Retriever)]


@router.post("/retrieve", response_model=RetrieveReply)
@Limits(RETRIEVAL, MAX_TRACE_BYTES)
def retrieve(
    retriever: RetrieverDep,
    actor: Caller,
    body: RetrieveRequest,
    background: BackgroundTasks,
    admission: Annotated[Admission, provided(Admission)],
    format: Format = "json",
) -> Response:
    """The lessons that apply, or none, and a block for the end of the system prompt."""

    def afterwards(work: Work) -> None:
        background.add_task(admission.afterwards, actor.workspace_id, work)

    reply = retriever.retrieve(actor, body, afterwards)
    if format == "text":
        return PlainTextResponse(reply.prompt, headers={"X-Retrieval-Id": reply.retrieval_id})
    return Response(reply.model_dump_json(), media_type="application/json")
