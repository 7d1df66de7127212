from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST

from app.access.keys import DEFAULT_WORKSPACE
from app.errors import Forbidden
from app.operations import erasure, metrics
from app.web.routing import Admin, Rt, api_router

router = api_router("Operations")


@router.delete("/runs/{run_id:path}")
def erase_run(rt: Rt, actor: Admin, run_id: str) -> erasure.Erased:
    """Erase a run's trace, queries, feedback, triggers and lessons. This can't be undone."""
    return erasure.erase(rt, actor, run_id)


@router.get("/metrics", response_class=Response)
def get_metrics(rt: Rt, actor: Admin) -> Response:
    """For Prometheus. It counts all workspaces, so it takes an admin of the workspace `default`."""
    if not (actor.is_operator or actor.workspace == DEFAULT_WORKSPACE):
        raise Forbidden(
            "Metrics cover every workspace.",
            "Use an admin key of the workspace `default`.",
            field="Authorization",
        )
    return Response(metrics.exposition(rt), media_type=CONTENT_TYPE_LATEST)
