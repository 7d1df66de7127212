"""Stores an item that a caller has written."""

from collections.abc import Sequence

from app.core.lessons import admission, changes, replacing, repository
from app.core.lessons.history import ChangeSet
from app.core.lessons.models import Event, Item, ReviewReason
from app.core.lessons.replies import ExperienceWritten
from app.core.lessons.schemas import FIELDS_OF, ExperienceCreate, WrittenInput
from app.core.lessons.triggers import all_texts
from app.core.runs import sources
from app.core.workspaces import receipts
from app.core.workspaces.actor import Actor
from app.core.workspaces.receipts import KeyedRequest
from app.kit.database.engine import Database
from app.kit.text import shorten
from app.search.writer import IndexWriter

_OF_A_LESSON = ("wrong_action", "tool", "parameters")


def create(
    db: Database,
    writer: IndexWriter,
    actor: Actor,
    draft: Item,
    keyed: KeyedRequest | None = None,
    *,
    doubts: Sequence[ReviewReason] = (),
) -> ChangeSet:
    """The change's `item` is the draft or, since an equal one is not stored twice, its twin."""
    with (
        db.write(actor.workspace_id) as session,
        changes.apply(session, actor, "created") as change,
    ):
        if earlier := receipts.find(session, keyed):
            change.edit(repository.get(session, actor, earlier, even_personal=True))
            # A repeat gets the first reply.
            first = session.get(Event, (earlier, 1))
            change.id, change.is_made = first.change_id if first else None, True
        elif twin := repository.twin_of(session, actor, draft):
            change.edit(twin, "edited")
            if replacing.is_replaced(session, twin):
                replacing.say_again(twin, draft)
        else:
            sources.resolve(session, actor, draft)
            change.run_id = draft.run_id
            admission.admit(change, draft, doubts)
        receipts.keep(session, keyed, change.item.id)
    writer.wait_for(actor.workspace_id, [item.id for item in change.items])
    return change


def as_written(change: ChangeSet, request: WrittenInput) -> ExperienceWritten:
    written = ExperienceWritten.model_validate(change.item)
    written.masked_fields = request.masked_in(change.item)
    written.change_id = change.id if change.is_made else None
    return written


def ignored_fields(request: ExperienceCreate, draft: Item, stored: Item) -> list[str]:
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
        **{x: bool(getattr(request, x)) and not getattr(stored, x) for x in _OF_A_LESSON},
        "guards": draft.guards != stored.guards,
        "expires_at": draft.expires_at != stored.expires_at,
    }
    unapplied = [name for name in request.model_fields_set if differs.get(name)]
    return sorted(shorten(name, 100) for name in (*(request.model_extra or ()), *unapplied))
