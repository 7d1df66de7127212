from typing import Annotated

import anyio
from fastapi import Query, Response
from fastapi.concurrency import run_in_threadpool

from app.paging import Page
from app.reflection import service
from app.reflection.schemas import ReflectionFilter, ReflectionOut, ReflectRequest
from app.web.routing import Caller, IdempotencyKey, Reviewer, Rt, api_router

router = api_router("Reflection")

# Dify's proxy cuts a call off after two minutes.
MAX_WAIT_SECONDS = 100
UNFINISHED = ("queued", "running")


@router.post("/reflect", status_code=202, responses={200: {"model": ReflectionOut}})
async def reflect(
    rt: Rt, actor: Caller, body: ReflectRequest, response: Response, key: IdempotencyKey = None
) -> ReflectionOut:
    """Hand in a run. With `wait`, the answer is 200 once it has finished, or 202 after 100 s."""
    reflection = await run_in_threadpool(service.reflect, rt, actor, body, key)
    if body.wait and rt.llm("reflector"):
        with anyio.move_on_after(MAX_WAIT_SECONDS):
            pause = 0.02
            while reflection.status in UNFINISHED and "daily_token_budget" not in reflection.reason:
                await anyio.sleep(pause := min(pause * 1.5, 0.5))
                reflection = await run_in_threadpool(service.get, rt, actor, reflection.id)
    if body.wait and reflection.status not in UNFINISHED:
        response.status_code = 200
    return reflection


@router.get("/reflections")
def list_reflections(
    rt: Rt, actor: Caller, wanted: Annotated[ReflectionFilter, Query()]
) -> Page[ReflectionOut]:
    return service.page_of(rt, actor, wanted)


@router.get("/reflections/{id}")
def get_reflection(rt: Rt, actor: Caller, id: str) -> ReflectionOut:
    return service.get(rt, actor, id)


@router.post("/reflections/{id}/retry", status_code=202)
def retry_reflection(rt: Rt, actor: Reviewer, id: str) -> ReflectionOut:
    """Queue a skipped or failed reflection."""
    return service.retry(rt, actor, id)
