import time
from functools import partial
from typing import Annotated

from fastapi import Query, Response
from fastapi.responses import PlainTextResponse, StreamingResponse

from app.core.knowledge import repository
from app.core.knowledge.replies import ExperienceOut
from app.core.knowledge.schemas import Domain, ExperienceFilter
from app.features.api.admission import MODEL
from app.features.api.dependencies import ClientGone, DatabaseDep, SlowCallsDep, provided
from app.features.api.routing import Caller, Format, IdempotencyKey, Limits, api_router
from app.features.knowledge import items
from app.features.refinement import corrections
from app.features.refinement.schemas import EvaluateRequest, Evaluation, RefineReply, RefineRequest
from app.features.refinement.service import Refiner
from app.kit.errors import Unavailable
from app.kit.messages import sentences
from app.kit.paging import Page
from app.kit.text import digest
from app.kit.web.bodies import MAX_TRACE_BYTES
from app.kit.web.downloads import download

router = api_router("Refinement")
RefinerDep = Annotated[Refiner, provided(Refiner)]


@router.post("/refine", response_model=RefineReply)
@Limits(MODEL, MAX_TRACE_BYTES)
async def refine(
    refiner: RefinerDep,
    actor: Caller,
    slow: SlowCallsDep,
    body: RefineRequest,
    gone: ClientGone,
    format: Format = "json",
    key: IdempotencyKey = None,
) -> Response | RefineReply:
    """Draft or take a draft, evaluate it, and revise it at most twice. The best version wins."""
    call = partial(refiner.refine, actor, body, time.monotonic())
    if key or body.run_id:
        # It goes on when the caller hangs up, since Dify will repeat the call.
        content = digest(body.model_dump())
        same = digest(actor.workspace_id, actor.app_id, key or content)
        reply = await slow.run_once(call, same, content)
    else:
        reply = await slow.run(partial(call, client_gone=gone))
    if format == "json":
        return reply
    if not reply.answer:
        raise Unavailable(
            sentences("No draft could be written.", reply.reason), "Try again, or send a `draft`."
        )
    return PlainTextResponse(reply.answer)


@router.post("/evaluate", response_model=Evaluation)
@Limits(MODEL, MAX_TRACE_BYTES)
async def evaluate(
    refiner: RefinerDep,
    actor: Caller,
    slow: SlowCallsDep,
    body: EvaluateRequest,
    gone: ClientGone,
    format: Format = "json",
) -> Response | Evaluation:
    """Inspect an answer, a plan, a tool's call or its result.

    As text: `passed` or `failed`, then the issues."""
    verdict = await slow.run(lambda: refiner.evaluate(actor, body, gone))
    if format == "json":
        return verdict
    return PlainTextResponse("\n".join(["passed" if verdict.passed else "failed", *verdict.issues]))


@router.get("/corrections")
def list_corrections(
    db: DatabaseDep, actor: Caller, wanted: Annotated[ExperienceFilter, Query()]
) -> Page[ExperienceOut]:
    """`problem` is the question, `wrong_action` the issues and `right_action` the answer."""
    return items.page_of(db, repository.filtered(actor, wanted, "correction"), wanted)


@router.get("/corrections/export", response_class=StreamingResponse)
def export_corrections(db: DatabaseDep, actor: Caller, domain: Domain | None = None) -> Response:
    """The active corrections as a Markdown document, with `---` between them."""
    return download(corrections.as_document(db, actor, domain), "corrections.md")
