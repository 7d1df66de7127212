"""Says why each lesson near a situation was served or not."""

from collections.abc import Iterator, Sequence

from app.core.lessons.models import Lesson
from app.core.runs.retrievals import Decision
from app.features.serving.schemas import Considered
from app.features.serving.selection import is_relevant
from app.features.serving.selector import UNLIKELY
from app.kit.clock import now
from app.search.scope import ALL_STATUSES, Scope
from app.search.searcher import Match, Search

_BY_STATUS: dict[str, Decision] = {
    "pending": "pending",
    "archived": "archived",
    "rejected": "rejected",
}


def outsiders(search: Search, scene: str | None, domain: str | None) -> Iterator[Match]:
    """Lessons that might fit, but that the search was not allowed to serve."""

    def reason(lesson: Lesson) -> Decision | None:
        if domain and lesson.domain not in (domain, None):
            return "other_domain"
        if scene not in (None, lesson.scene):
            return "other_scene"
        if lesson.has_expired(now()) and lesson.status in ("active", "pending"):
            return "expired"
        return _BY_STATUS.get(lesson.status)

    for match in search.matches(Scope(statuses=ALL_STATUSES, accepts=lambda x: bool(reason(x)))):
        if match.score >= UNLIKELY and search.actor.may_read(match.lesson.domain):
            # One that does not fit would not be served in any case, and that is its reason.
            if is_relevant(match, search.actor.rules):
                match.decision = reason(match.lesson) or match.decision
            yield match


def explanation(matches: Sequence[Match]) -> list[Considered]:
    return [
        Considered(
            id=match.lesson.id,
            problem=match.lesson.problem,
            domain=match.lesson.domain,
            confidence=match.lesson.confidence,
            score=round(match.score, 4),
            decision=match.decision,
            features={name: round(value, 3) for name, value in match.features.items()},
        )
        for match in sorted(matches, key=lambda match: -match.score)
    ]
