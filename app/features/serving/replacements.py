"""Follows the stored decisions on what replaces what, for one request."""

from collections.abc import Collection, Iterable

from app.core.knowledge import audience, links
from app.core.knowledge.audience import Audience
from app.core.knowledge.models import Item
from app.kit.clock import now
from app.search.stored_vectors import ItemCache


class Replacements:
    """It asks the database only about items that have such a link."""

    def __init__(self, stored: ItemCache, whom: Audience) -> None:
        self.audience = whom
        # Those that it has met.
        self.in_force: set[Item] = set()
        self._stored, self._at = stored, now()
        self._read: dict[str, Item | None] = {}

    def read_for(self, items: Iterable[Item]) -> None:
        """One query for them all, where `of` would make one for each."""
        ids = {id for x in items if x.links for id in links.of_kind(x, "superseded_by")}
        if ids := ids - self._read.keys():
            found = self._stored.load(ids)
            self._read |= {id: found[id].item if id in found else None for id in ids}

    def of(self, item: Item) -> list[Item]:
        if not item.links:
            return []
        self.read_for([item])
        newer = audience.replacements(item, self.audience, self._at, self._read.get)
        self.in_force.update(newer)
        return newer

    def holding(self, items: Collection[Item]) -> list[Item]:
        """Those that are on, and not replaced."""
        self.read_for(items)
        return [x for x in items if audience.is_on(x, self.audience, self._at) and not self.of(x)]

    def latest(self, item: Item) -> list[Item]:
        """The item or, if it is replaced, what stands at the end of each chain of replacements."""
        met, seen, ends = [item], {item.id}, []
        for one in met:
            if not (newer := self.of(one)):
                ends.append(one)
            met += [x for x in newer if x.id not in seen]
            seen.update(x.id for x in newer)
        return ends
