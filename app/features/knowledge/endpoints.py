from typing import Annotated

from fastapi import Query, Response

from app.core.knowledge import admission, repository
from app.core.knowledge.replies import (
    ConflictOut,
    DecayReport,
    EventOut,
    ExperienceOut,
    ExperienceWritten,
)
from app.core.knowledge.schemas import (
    DecayRequest,
    ExperienceCreate,
    ExperienceFilter,
    ExperienceUpdate,
    HistoryRequest,
    LinkCreate,
    RestoreRequest,
    ReviewDecision,
    TriggerCreate,
)
from app.core.workspaces import receipts
from app.features.api.dependencies import DatabaseDep, SearcherDep, WriterDep
from app.features.api.routing import Caller, IdempotencyKey, Reviewer, api_router
from app.features.knowledge import decay, editing, hygiene, items, linking, look_alikes, related
from app.kit.paging import Page, PageRequest

router = api_router("Experiences")


@router.post("/experiences", status_code=201, responses={200: {"model": ExperienceWritten}})
def create_experience(
    db: DatabaseDep,
    writer: WriterDep,
    actor: Caller,
    body: ExperienceCreate,
    response: Response,
    key: IdempotencyKey = None,
) -> ExperienceWritten:
    """Write a lesson, a fact or an example. An exact duplicate answers 200 with the one that stands."""
    keyed = receipts.keyed(actor, "experiences", key, body)
    draft = admission.draft_of(actor, body)
    change = items.create(db, writer, actor, draft, keyed)
    response.status_code = 201 if change.item is draft else 200
    written = items.as_written(change, body)
    written.ignored_fields = items.ignored_fields(body, draft, change.item)
    return written


@router.get("/experiences")
def list_experiences(
    db: DatabaseDep, actor: Caller, wanted: Annotated[ExperienceFilter, Query()]
) -> Page[ExperienceOut]:
    return items.page_of(db, repository.filtered(actor, wanted), wanted)


@router.get("/experiences/{id}")
def get_experience(db: DatabaseDep, actor: Caller, id: str) -> ExperienceOut:
    return items.one(db, actor, id)


@router.patch("/experiences/{id}")
def edit_experience(
    db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, body: ExperienceUpdate
) -> ExperienceWritten:
    return items.as_written(editing.update(db, writer, actor, id, body), body)


@router.get("/experiences/{id}/history")
def get_history(
    db: DatabaseDep, actor: Caller, id: str, page: Annotated[HistoryRequest, Query()]
) -> Page[EventOut]:
    return items.history_of(db, actor, id, page)


@router.post("/experiences/{id}/restore")
def restore_version(
    db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, body: RestoreRequest
) -> ExperienceWritten:
    return items.as_written(editing.restore(db, writer, actor, id, body))


@router.post("/experiences/{id}/triggers")
def add_trigger(
    db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, body: TriggerCreate
) -> ExperienceWritten:
    """Add a way to ask for this lesson or, as `counter`, a question that it does not fit."""
    return items.as_written(editing.add_trigger(db, writer, actor, id, body))


@router.delete("/experiences/{id}/triggers/{trigger_id}", status_code=204)
def remove_trigger(
    db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, trigger_id: str
) -> None:
    editing.remove_trigger(db, writer, actor, id, trigger_id)


@router.post("/experiences/{id}/links")
def link_experiences(
    db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, body: LinkCreate
) -> ExperienceWritten:
    return items.as_written(linking.link(db, writer, actor, id, body))


@router.get("/experiences/{id}/related")
def list_related(
    db: DatabaseDep, searcher: SearcherDep, actor: Reviewer, id: str
) -> Page[related.Related]:
    """The others on this lesson's subject. Those that give another figure come first."""
    return Page(items=related.find(db, searcher, actor, id))


@router.post("/experiences/{id}/supersede")
def supersede_experiences(
    db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, body: linking.Supersede
) -> ExperienceWritten:
    """Approve this item in the others' place, in one change."""
    return items.as_written(linking.supersede(db, writer, actor, id, body))


@router.get("/conflicts")
def list_conflicts(db: DatabaseDep, actor: Reviewer) -> Page[ConflictOut]:
    """Contradictions, side by side."""
    return Page(items=linking.conflicts(db, actor))


@router.get("/look-alikes")
def list_look_alikes(db: DatabaseDep, actor: Reviewer) -> Page[look_alikes.Group]:
    """The 20 largest groups of lessons that may say the same. Hygiene finds them."""
    return Page(items=look_alikes.listed(db, actor))


@router.post("/look-alikes/{id}", status_code=204)
def decide_on_look_alikes(
    db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, body: look_alikes.GroupDecision
) -> None:
    """Merge the group, or some of it, or keep all its lessons."""
    look_alikes.decide(db, writer, actor, id, body)


@router.post("/hygiene")
def run_hygiene(db: DatabaseDep, searcher: SearcherDep, actor: Reviewer) -> hygiene.HygieneReport:
    """Merge equal lessons, look for look-alikes, and propose general lessons now."""
    return hygiene.run(db, searcher, actor.workspace_id)


@router.get("/review")
def get_review_queue(
    db: DatabaseDep, actor: Reviewer, page: Annotated[PageRequest, Query()]
) -> Page[ExperienceOut]:
    """The lessons that wait for a person, each with its `reasons`. Claims that more people made come first."""
    return items.review_queue(db, actor, page)


@router.post("/review/{id}")
def review(
    db: DatabaseDep, writer: WriterDep, actor: Reviewer, id: str, body: ReviewDecision
) -> ExperienceWritten:
    return items.as_written(editing.review(db, writer, actor, id, body), body.edits or body)


@router.post("/decay")
def run_decay(db: DatabaseDep, actor: Reviewer, body: DecayRequest) -> DecayReport:
    """Run the daily decay now, or preview it."""
    return decay.run(db, actor, body)
