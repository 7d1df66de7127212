"""Says why each item near a situation was served or not."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import sqlalchemy as sa

from app.core.knowledge import steps
from app.core.knowledge.models import Item
from app.core.record.retrievals import Decision
from app.features.serving import knowledge
from app.features.serving.lessons import is_relevant
from app.features.serving.replacements import Replacements
from app.features.serving.selector import UNLIKELY
from app.kit.clock import now
from app.search.scope import ALL_STATUSES, Scope
from app.search.searcher import Match, Search

# A fact or an example is listed from here on. A fact is often not worded as its question is.
NEAR = 0.3
_BY_STATUS: dict[str, Decision] = {
    "pending": "pending",
    "archived": "archived",
    "rejected": "rejected",
}


def with_guards(considered: Sequence[Match], guards: Sequence[Match]) -> list[Match]:
    """A guard is served, or lacks room, also where it does not match."""
    found = {match.item.id: match for match in considered}
    for guard in guards:
        if scored := found.get(guard.item.id):
            guard.score, guard.features = scored.score, scored.features
        is_news = guard.decision == "served" or not guard.item.is_private
        if is_news and not (scored and scored.decision == "served"):
            found[guard.item.id] = guard
    return list(found.values())


@dataclass(frozen=True)
class Explainer:
    search: Search
    scene: str | None
    replacements: Replacements
    # The ids of the facts, pinned lessons and examples that were chosen.
    served: Collection[str]

    def all(self, scored: Sequence[Match]) -> list[Match]:
        """The lessons that were scored, with all else that is near and that the caller may read."""
        scope = self._readable()
        for match in scored:
            if match.item.pinned:
                match.decision = self._of_steady(match.item)
        others = [
            *self._lessons_kept_out(scope),
            *self._nearest(scope.of_kind("fact")),
            *self._nearest(scope.of_kind("example")),
        ]
        return list(filter(self._may_be_told, [*scored, *others]))

    def _readable(self) -> Scope:
        actor = self.search.actor
        apps = [actor.name]
        if not actor.confined_to:
            named = sa.select(Item.only_for).filter_by(workspace_id=actor.workspace_id).distinct()
            with self.search.db.read() as session:
                apps = list(filter(None, session.scalars(named)))
        domains = [*actor.domains, None] if actor.domains else None
        user = self.replacements.audience.user
        return Scope(statuses=ALL_STATUSES, domains=domains, apps=apps, user=user)

    def _may_be_told(self, match: Match) -> bool:
        is_private = match.item.is_private and self.search.actor.confined_to
        return match.decision == "served" or not is_private

    def _why_kept_out(self, item: Item) -> Decision | None:
        audience = self.replacements.audience
        if item.only_for not in (None, audience.app):
            return "other_app"
        if not steps.admits(item.step, audience.prompt):
            return "other_step"
        if audience.domains and item.domain not in (None, *audience.domains):
            return "other_domain"
        if self.scene not in (None, item.scene) and not item.is_steady:
            return "other_scene"
        if item.has_expired(now()) and item.status in ("active", "pending"):
            return "expired"
        return _BY_STATUS.get(item.status)

    def _of_steady(self, item: Item) -> Decision:
        if item.id in self.served:
            return "served"
        if reason := self._why_kept_out(item):
            return reason
        if self.replacements.of(item):
            return "conflict"
        return "shadow_mode" if self.search.actor.rules.shadow_mode else "no_room"

    def _lessons_kept_out(self, scope: Scope) -> Iterator[Match]:
        kept_out = replace(scope, accepts=lambda item: bool(self._why_kept_out(item)))
        for match in self.search.matches(kept_out):
            # One that does not fit would not be served in any case, and that is its reason.
            if match.item.pinned or is_relevant(match, self.search.actor.rules):
                match.decision = self._why_kept_out(match.item) or match.decision
            if match.score >= UNLIKELY:
                yield match

    def _nearest(self, scope: Scope) -> Iterator[Match]:
        search, most = self.search, knowledge.CANDIDATES
        ids = search.ranked(scope, most, search.situation.request_passage)
        for found in search.admitted(ids, search.load(ids), scope, most):
            item, score = found.item, knowledge.nearness(search, found)
            fits = item.kind == "fact" or item.id in self.served or score >= knowledge.ON_SUBJECT
            if score >= NEAR:
                yield Match(item, score, {}, self._of_steady(item) if fits else "not_relevant")
