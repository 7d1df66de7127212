from typing import Literal

import sqlalchemy as sa
from fastapi import APIRouter, Response
from pydantic import BaseModel
from sqlalchemy.exc import SQLAlchemyError

from app.web.routing import Rt

router = APIRouter(tags=["Health"])


class Readiness(BaseModel):
    status: Literal["ready", "degraded", "unavailable"]
    database: str
    index: str
    embeddings: str
    llm: str


@router.get("/healthz")
async def is_alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz", responses={503: {"model": Readiness}})
def is_ready(rt: Rt, response: Response) -> Readiness:
    """503 without the database or the index. Providers are judged by their last call."""
    parts = {
        "database": "ok",
        "index": rt.indexer.state,
        "embeddings": "unavailable" if rt.indexer.space.embedder.trouble else "ok",
        "llm": "unavailable"
        if any(llm.is_failing for llm in rt.llms.values())
        else "ok"
        if rt.llms
        else "off",
    }
    try:
        with rt.db.read() as session:
            session.execute(sa.select(1))
    except SQLAlchemyError:
        parts["database"] = "unavailable"
    if "unavailable" in (parts["database"], parts["index"]):
        response.status_code = 503
        return Readiness(status="unavailable", **parts)
    return Readiness(
        status="ready" if set(parts.values()) <= {"ok", "off"} else "degraded", **parts
    )
