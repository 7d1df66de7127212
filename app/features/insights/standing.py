"""Whether an open suggestion is still worth offering."""

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons.models import Event, Item
from app.features.insights.models import Suggestion
from app.kit.clock import now

_ADVICE = ("wrong_action", "right_action")


def is_outdated(session: Session, suggestion: Suggestion) -> bool:
    """It is an open rule, and a lesson behind it has since been reworded or is no longer served."""
    if suggestion.kind != "prompt" or suggestion.status != "open":
        return False
    cited = session.scalars(sa.select(Item).where(Item.id.in_(suggestion.sources)))
    lessons = {x.id: x for x in cited}
    shared = (x for x in lessons.values() if not x.for_user)
    served = {x.id for x in shared if x.status == "active" and not x.has_expired(now())}
    # One that was merged into another of them still has its say.
    if any(served.isdisjoint((x.id, x.merged_into)) for x in lessons.values()):
        return True
    since = sa.select(Event.lesson_id, Event.before).where(
        Event.lesson_id.in_(lessons), Event.created_at >= suggestion.created_at
    )
    # The earliest change comes last, and has the words from which the rule was written.
    written_from = {
        (id, name): before[name]
        for id, before in session.execute(since.order_by(Event.version.desc()))
        for name in _ADVICE
        if before and name in before
    }
    return any(getattr(lessons[id], name) != text for (id, name), text in written_from.items())


def stands_for(known: Suggestion, other: Suggestion) -> bool:
    """Whether both are about the same mistake, and the known one makes the other needless."""
    shared = len({*known.sources} & {*other.sources})
    if known.kind != other.kind or 2 * shared < min(len(known.sources), len(other.sources)):
        return False
    # A dismissal holds for every app, and so does a rule that was applied without naming one.
    is_settled = known.status == "dismissed" or (known.status == "applied" and not known.app)
    # One for a named app is preferred to one for all, since it is fitted to that app's prompt.
    return is_settled or other.app in (known.app, "")
