from typing import Literal

import sqlalchemy as sa
from fastapi import APIRouter, Response
from pydantic import BaseModel
from sqlalchemy.exc import SQLAlchemyError

from app.features.api.dependencies import DatabaseDep, LlmsDep, WriterDep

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
def is_ready(db: DatabaseDep, writer: WriterDep, llms: LlmsDep, response: Response) -> Readiness:
    """503 without the database or the index. Providers are judged by their last call."""
    parts = {
        "database": "ok",
        "index": writer.state,
        "embeddings": "unavailable" if writer.live.model.embedder.trouble else "ok",
        "llm": "unavailable"
        if any(llm.is_failing for role, llm in llms.items() if role != "selector")
        else "ok"
        if llms
        else "off",
    }
    try:
        with db.read() as session:
            session.execute(sa.select(1))
    except SQLAlchemyError:
        parts["database"] = "unavailable"
    if "unavailable" in (parts["database"], parts["index"]):
        response.status_code = 503
        return Readiness(status="unavailable", **parts)
    return Readiness(
        status="ready" if set(parts.values()) <= {"ok", "off"} else "degraded", **parts
    )
