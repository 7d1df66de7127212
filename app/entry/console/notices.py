"""Says what an act did to which lessons, and offers to undo it.

The redirect's address carries ids and versions, so no lesson's words are stored or logged for it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fastapi import Request, Response

from app.core.lessons.models import Lesson
from app.core.workspaces.actor import Actor
from app.entry.console import addresses, labels
from app.features.api.dependencies import part
from app.features.curation import versions
from app.kit.database.engine import Database

MAX_NAMED = 50


@dataclass(frozen=True)
class Notice:
    text: str
    lessons: Sequence[Lesson]
    # For the Undo button: `id.version` of each change.
    acts: str
    # Each lesson that was left as it is, with the reason. It is None if it is gone.
    missed: Sequence[tuple[Lesson | None, str]]


def pairs(text: str) -> dict[str, str]:
    """Reads `id.value,id.value`."""
    return dict(item.partition(".")[::2] for item in text.split(",")[:MAX_NAMED] if item)


def _joined(values: Mapping[str, object]) -> str:
    return ",".join(f"{id}.{value}" for id, value in values.items())


def report(
    request: Request,
    done: str,
    ids: Sequence[str],
    *,
    to: str = "",
    at: str = "",
    missed: Mapping[str, str] | None = None,
) -> Response:
    """Go back to the form's page, or `to` another, with a notice about these lessons."""
    state = request.state
    made = versions.made_since(part(request, Database), state.actor, ids, state.started)
    if done == "edited" and not made:
        done = "none_done"
    named = {id: made.get(id, "") for id in [*ids, *made]}
    to = to or state.form.envelope.shown_on
    address = addresses.with_query(to, of=_joined(named), missed=_joined(missed or {}))
    return addresses.go_to(request, address, done, at=at)


def read(db: Database, actor: Actor, params: Mapping[str, str]) -> Notice | None:
    if (done := params.get("done", "")) not in labels.NOTICES:
        return None
    named, missed = pairs(params.get("of", "")), pairs(params.get("missed", ""))
    with db.read() as session:
        found = (session.get(Lesson, id) for id in named | missed)
        ours = {x.id: x for x in found if x and x.workspace_id == actor.workspace_id and x.problem}
    acts = {id: version for id, version in named.items() if version and done in labels.UNDOABLE}
    return Notice(
        labels.NOTICES[done],
        [ours[id] for id in named if id in ours],
        _joined(acts),
        [(ours.get(id), labels.MISSED[why]) for id, why in missed.items() if why in labels.MISSED],
    )
