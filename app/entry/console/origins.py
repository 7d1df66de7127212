"""Where an item came from, for the person who is to judge it."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy.orm import Session

from app.core.lessons.models import Lesson
from app.core.runs import addresses
from app.core.runs.models import Run
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor
from app.features.reflection import service as reflections
from app.features.reflection.schemas import Quotation
from app.features.reflection.traces import traces_of


@dataclass(frozen=True)
class Origin:
    """Each part is None if there is none, or it has expired."""

    run: Run | None
    trace: Trace | None
    quotation: Quotation | None


def _run_of(session: Session, item: Lesson) -> Run | None:
    named = addresses.runs_named(session, item.workspace_id, item.run_id) if item.run_id else ()
    return next((run for run in named if run.citation == item.run_id), None)


def of(session: Session, actor: Actor, items: Sequence[Lesson]) -> dict[str, Origin]:
    sources = {item.id: item.reflection_id or item.run_id or "" for item in items}
    traces = traces_of(session, actor, sources.values())
    quotations = reflections.quotations_for(session, items)
    return {
        x.id: Origin(_run_of(session, x), traces.get(sources[x.id]), quotations.get(x.id))
        for x in items
    }
