from app.features.api.dependencies import DatabaseDep, LlmsDep, WriterDep
from app.features.api.routing import Reviewer, api_router
from app.features.hearing import teaching
from app.features.hearing.teaching import Taught, TeachRequest

router = api_router("Conversations")


@router.post("/runs/{run_id:path}/teach")
def teach_run(
    db: DatabaseDep,
    writer: WriterDep,
    llms: LlmsDep,
    actor: Reviewer,
    run_id: str,
    body: TeachRequest,
) -> Taught:
    """Give the right answer, say what was wrong, or confirm the agent's answer."""
    return teaching.teach(db, writer, llms, actor, run_id, body)
