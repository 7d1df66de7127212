import sqlalchemy as sa
from fastapi import APIRouter

from app.web.routing import Rt

router = APIRouter(tags=["Health"])


@router.get("/healthz")
async def is_alive() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz")
def is_ready(rt: Rt) -> dict[str, str]:
    with rt.db.read() as session:
        session.execute(sa.select(1))
    return {"status": "ready"}
