import time
from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import PlainTextResponse, StreamingResponse

from app.errors import Unavailable
from app.experiences import reading, repository
from app.experiences.schemas import Domain, ExperienceFilter, ExperienceOut
from app.paging import Page
from app.refinement import corrections, service
from app.refinement.schemas import EvaluateRequest, Evaluation, RefineReply, RefineRequest
from app.text import digest
from app.web.downloads import download
from app.web.routing import Caller, Format, IdempotencyKey, Rt, Slow, api_router

router = api_router("Refinement")


@router.post("/refine", response_model=RefineReply)
async def refine(
    rt: Rt,
    actor: Caller,
    slow: Slow,
    body: RefineRequest,
    format: Format = "json",
    key: IdempotencyKey = None,
) -> Response | RefineReply:
    """Draft or take a draft, evaluate it, and revise it at most twice. The best version wins."""
    started = time.monotonic()
    same = (
        digest(actor.workspace_id, actor.app_id, key or body.model_dump())
        if key or body.run_id
        else None
    )
    reply = await slow.run(lambda: service.refine(rt, actor, body, started), same)
    if format == "json":
        return reply
    if not reply.answer:
        raise Unavailable(
            f"No draft could be written. {reply.reason}", "Try again, or send a `draft`."
        )
    return PlainTextResponse(reply.answer)


@router.post("/evaluate", response_model=Evaluation)
async def evaluate(
    rt: Rt, actor: Caller, slow: Slow, body: EvaluateRequest, format: Format = "json"
) -> Response | Evaluation:
    """Inspect an answer, a plan or a tool's result. As text: `passed` or `failed`, then the issues."""
    verdict = await slow.run(lambda: service.evaluate(rt, actor, body))
    if format == "json":
        return verdict
    return PlainTextResponse("\n".join(["passed" if verdict.passed else "failed", *verdict.issues]))


@router.get("/corrections")
def list_corrections(
    rt: Rt, actor: Caller, wanted: Annotated[ExperienceFilter, Query()]
) -> Page[ExperienceOut]:
    """`problem` is the question, `wrong_action` the issues and `right_action` the answer."""
    return reading.page_of(rt.db, repository.filtered(actor, wanted, "correction"), wanted)


@router.get("/corrections/export", response_class=StreamingResponse)
def export_corrections(rt: Rt, actor: Caller, domain: Domain | None = None) -> Response:
    """The active corrections as a Markdown document, with `---` between them."""
    return download(corrections.as_document(rt.db, actor, domain), "corrections.md")
