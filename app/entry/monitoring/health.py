import shutil
from typing import Literal

import anyio
from fastapi import APIRouter, Response
from pydantic import BaseModel, Field
from sqlalchemy.exc import SQLAlchemyError

from app.features.api.dependencies import DatabaseDep, LlmsDep, MeterDep, SettingsDep, WriterDep
from app.kit.clock import new_id
from app.kit.database import properties
from app.kit.database.engine import Database
from app.kit.jobs import leaps

router = APIRouter(tags=["Health"])

PROBE_SECONDS = 3
LEAST_FREE_BYTES = 8 * 2**20
NO_DATABASE = "The database does not answer."
DISK_FULL = "The disk of HINDSIGHT_DATA_DIR is full."
UNRECORDED = "Gateway calls that were answered in the last hour and could not be stored: {}."
INDEX = {
    "building": "Lessons are being indexed.",
    "unavailable": "The index does not answer, or is being checked. The log has the cause.",
}


class Readiness(BaseModel):
    status: Literal["ready", "degraded", "unavailable"]
    database: str
    index: str
    embeddings: str
    llm: str
    unrecorded: int = Field(
        0,
        exclude_if=lambda count: not count,
        description="Gateway calls that this replica answered in the last hour, and could not store.",
    )
    reasons: list[str] = Field([], exclude_if=lambda reasons: not reasons)


@router.get("/healthz")
async def is_alive() -> dict[str, str]:
    return {"status": "ok"}


def _probe(db: Database) -> tuple[str, str]:
    """What is wrong with the database, and with the clock."""
    try:
        if db.write_fault:
            with db.write(None) as session:
                properties.put(session, "write_probe", new_id())
            db.write_fault = ""
        with db.read() as session:
            return "", leaps.CLOCK_LEAPT if leaps.has_leapt(session) else ""
    except SQLAlchemyError:
        return db.write_fault or NO_DATABASE, ""


@router.get("/readyz", responses={503: {"model": Readiness}})
async def is_ready(
    db: DatabaseDep,
    settings: SettingsDep,
    writer: WriterDep,
    llms: LlmsDep,
    meter: MeterDep,
    response: Response,
) -> Readiness:
    """503 without the database, the disk or the index. Providers are judged by their last call."""
    database, clock = NO_DATABASE, ""
    with anyio.move_on_after(PROBE_SECONDS):
        database, clock = await anyio.to_thread.run_sync(_probe, db, abandon_on_cancel=True)
    disk = DISK_FULL if shutil.disk_usage(settings.data_dir).free < LEAST_FREE_BYTES else ""
    embeddings = writer.live.model.embedder.trouble
    llm = next((x.trouble for role, x in llms.items() if x.trouble and role != "selector"), "")
    index = writer.state
    unrecorded = meter.unrecorded_lately
    lost = UNRECORDED.format(unrecorded) if unrecorded else ""
    reasons = list(filter(None, [database, disk, embeddings, llm, clock, INDEX.get(index), lost]))
    is_down = database or disk or index == "unavailable"
    response.status_code = 503 if is_down else 200
    return Readiness(
        status="unavailable" if is_down else "degraded" if reasons else "ready",
        database="unavailable" if database else "ok",
        index=index,
        embeddings="unavailable" if embeddings else "ok",
        llm="unavailable" if llm else "ok" if llms else "off",
        unrecorded=unrecorded,
        reasons=reasons,
    )
