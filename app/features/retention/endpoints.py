from app.features.api.dependencies import DatabaseDep, WriterDep
from app.features.api.routing import Admin, Reviewer, api_router
from app.features.curation import editing
from app.features.retention import erasure, purging

router = api_router("Operations")


@router.delete("/runs/{run_id:path}")
def erase_run(db: DatabaseDep, writer: WriterDep, actor: Admin, run_id: str) -> erasure.Erased:
    """Erase a run's trace, queries, feedback, triggers and lessons. This can't be undone."""
    return erasure.erase_run(db, writer, actor, run_id)


@router.delete("/conversations/{conversation_id:path}")
def erase_conversation(
    db: DatabaseDep, writer: WriterDep, actor: Admin, conversation_id: str
) -> erasure.Erased:
    """Erase a conversation's remembered turns and all its runs. This can't be undone."""
    return erasure.erase_conversation(db, writer, actor, conversation_id)


@router.delete("/users/{user:path}")
def erase_user(db: DatabaseDep, writer: WriterDep, actor: Admin, user: str) -> erasure.Erased:
    """Erase every run and conversation that was sent with this `user`. This can't be undone."""
    return erasure.erase_user(db, writer, actor, user)


@router.delete("/experiences/{id}", status_code=204, tags=["Experiences"])
def delete_experience(
    db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, purge: bool = False
) -> None:
    """Move it to the bin, from which its history can restore it. `purge` removes it for good."""
    if purge:
        purging.purge(db, writer, actor, id)
    else:
        editing.delete(db, writer, actor, id)
