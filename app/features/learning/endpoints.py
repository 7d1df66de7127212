"""The routes by which the store learns: a reported run, or a reviewer's word on one."""

from typing import Annotated

import anyio
from fastapi import Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from app.features.api.dependencies import DatabaseDep, LlmsDep, ShutdownDep, SlowCallsDep, WriterDep
from app.features.api.routing import Caller, IdempotencyKey, Limits, Reviewer, api_router
from app.features.learning import service, teaching
from app.features.learning.schemas import ReflectionFilter, ReflectionOut, ReflectRequest
from app.features.learning.teaching import Taught, TeachRequest
from app.kit.paging import Page
from app.kit.web.bodies import MAX_TRACE_BYTES

router = api_router("Reflection")

# Dify's proxy cuts a call off after two minutes.
MAX_WAIT_SECONDS = 100
UNFINISHED = ("queued", "running")


@router.post("/reflect", status_code=202, responses={200: {"model": ReflectionOut}})
@Limits(body_bytes=MAX_TRACE_BYTES)
async def reflect(
    db: DatabaseDep,
    llms: LlmsDep,
    actor: Caller,
    body: ReflectRequest,
    request: Request,
    response: Response,
    shutdown: ShutdownDep,
    key: IdempotencyKey = None,
) -> ReflectionOut:
    """Hand in a run. With `wait`, the answer is 200 once it has finished, or 202 after 100 s."""
    reflection = await run_in_threadpool(service.reflect, db, llms, actor, body, key)
    if body.wait:
        await request.state.place.aclose()
        with anyio.move_on_after(MAX_WAIT_SECONDS):
            pause = 0.02
            while reflection.status in UNFINISHED and not reflection.waiting_for:
                if shutdown.is_set() or await request.is_disconnected():
                    break
                await anyio.sleep(pause := min(pause * 1.5, 0.5))
                reflection = await run_in_threadpool(service.get, db, llms, actor, reflection.id)
    if body.wait and reflection.status not in UNFINISHED:
        response.status_code = 200
    return reflection


@router.get("/reflections")
def list_reflections(
    db: DatabaseDep, llms: LlmsDep, actor: Caller, wanted: Annotated[ReflectionFilter, Query()]
) -> Page[ReflectionOut]:
    return service.page_of(db, llms, actor, wanted)


@router.get("/reflections/{id}")
def get_reflection(db: DatabaseDep, llms: LlmsDep, actor: Caller, id: str) -> ReflectionOut:
    return service.get(db, llms, actor, id)


@router.post("/reflections/{id}/retry", status_code=202)
def retry_reflection(db: DatabaseDep, llms: LlmsDep, actor: Reviewer, id: str) -> ReflectionOut:
    """Reflect on the run again. Its lessons that still wait for review make way for the new ones."""
    return service.retry(db, llms, actor, id)


@router.post("/runs/{run_id:path}/teach")
async def teach_run(
    db: DatabaseDep,
    writer: WriterDep,
    llms: LlmsDep,
    slow: SlowCallsDep,
    actor: Reviewer,
    run_id: str,
    body: TeachRequest,
) -> Taught:
    """Give the right answer, say what was wrong, or confirm the agent's answer."""
    return await slow.run(lambda: teaching.teach(db, writer, llms, actor, run_id, body))
