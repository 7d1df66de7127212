"""Where an item came from, for the person who is to judge it."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy.orm import Session

from app.core.knowledge.models import Item
from app.core.record.models import Run
from app.core.traces.trace import Trace
from app.core.workspaces.actor import Actor
from app.features.learning import service as reflections
from app.features.learning.asking import traces_of
from app.features.learning.schemas import Quotation


@dataclass(frozen=True)
class Origin:
    """Each part is None if there is none, or it has expired."""

    run: Run | None
    trace: Trace | None
    quotation: Quotation | None


def of(session: Session, actor: Actor, items: Sequence[Item]) -> dict[str, Origin]:
    sources = {item.id: item.reflection_id or item.run_id or "" for item in items}
    traces = traces_of(session, actor, sources.values())
    quotations = reflections.quotations_for(session, items)
    return {
        x.id: Origin(
            session.get(Run, x.run_id or ""), traces.get(sources[x.id]), quotations.get(x.id)
        )
        for x in items
    }
