from app.features.api.dependencies import DatabaseDep, WriterDep
from app.features.api.routing import Admin, api_router
from app.features.retention import erasure

router = api_router("Operations")


@router.delete("/runs/{run_id:path}")
def erase_run(db: DatabaseDep, writer: WriterDep, actor: Admin, run_id: str) -> erasure.Erased:
    """Erase a run's trace, queries, feedback, triggers and lessons. This can't be undone."""
    return erasure.erase(db, writer, actor, run_id)
