"""Stores a lesson that a caller has written."""

from collections.abc import Sequence

from app.core.lessons import admission, repository
from app.core.lessons.models import Lesson, ReviewReason
from app.core.lessons.replies import ExperienceWritten
from app.core.lessons.schemas import FIELDS_OF, ExperienceCreate, Told
from app.core.lessons.triggers import all_texts
from app.core.runs import sources
from app.core.workspaces import receipts
from app.core.workspaces.actor import Actor
from app.core.workspaces.receipts import KeyedRequest
from app.features.curation import neighbours
from app.kit.database.engine import Database
from app.kit.text import shorten
from app.search.scope import Scope
from app.search.searcher import Searcher
from app.search.writer import IndexWriter


def create(
    db: Database,
    searcher: Searcher,
    writer: IndexWriter,
    actor: Actor,
    lesson: Lesson,
    keyed: KeyedRequest | None = None,
    *,
    doubts: Sequence[ReviewReason] = (),
) -> tuple[Lesson, bool]:
    """Return the stored lesson, and whether it is new. An equal one is not stored twice."""
    scope = Scope(lesson.kind, domains=[lesson.domain])
    surveyed = neighbours.survey(searcher, actor, lesson, scope)
    with db.write(actor.workspace_id) as session:
        if earlier := receipts.find(session, keyed):
            existing: Lesson | None = repository.get(session, actor, earlier)
        else:
            existing = repository.twin_of(session, actor, lesson)
        if existing is None:
            sources.resolve(session, actor, lesson)
            near = neighbours.current(session, actor, lesson.kind, surveyed)
            admission.admit(session, actor, lesson, near, doubts=doubts)
        stored = existing or lesson
        receipts.keep(session, keyed, stored.id)
    writer.wait_for(actor.workspace_id, [stored.id])
    return stored, existing is None


def as_written(stored: Lesson, request: Told) -> ExperienceWritten:
    written = ExperienceWritten.model_validate(stored)
    written.masked_fields = request.masked_in(stored)
    return written


def ignored_fields(request: ExperienceCreate, draft: Lesson, stored: Lesson) -> list[str]:
    """The request's unknown fields, and those that had no effect since the lesson was there already."""
    lacking = {item["kind"] for item in draft.triggers if item["text"] not in all_texts(stored)}
    differs = {
        "status": draft.status != stored.status,
        "confidence": round(draft.confidence, 2) != round(stored.confidence, 2),
        "triggers": bool(lacking - {"counter"}),
        "counter_examples": "counter" in lacking,
        "pinned": request.pinned != stored.pinned,
        **{
            name: stored.kind != kind and bool(getattr(request, name))
            for kind, names in FIELDS_OF.items()
            for name in names
        },
        "guards": draft.guards != stored.guards,
        "expires_at": draft.expires_at != stored.expires_at,
    }
    unapplied = [name for name in request.model_fields_set if differs.get(name)]
    return sorted(shorten(name, 100) for name in (*(request.model_extra or ()), *unapplied))
