"""What a run was given, in the versions that it had."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.core.lessons import history, kinds, repository
from app.core.lessons.models import Event, Item
from app.core.lessons.prompt import as_fact
from app.core.runs.retrievals import FactSet, Retrieval
from app.core.workspaces.actor import Actor
from app.features.conversations.schemas import ServedOut

# These versions change no word, and expire. The one before stands for them.
_ROUTINE = ("feedback", "decayed")


class Knowledge(NamedTuple):
    facts: list[Item]
    examples: list[Item]
    removed: int


class Versions:
    """It reads each item's history once, however many runs had the item."""

    def __init__(self, session: Session, actor: Actor) -> None:
        self._session = session
        self._readable = repository.in_workspace(actor, even_deleted=True)
        # By id, oldest first. Empty for an item that was purged or erased.
        self._known: dict[str, list[Item]] = {}

    def lessons(self, logged: Sequence[Retrieval]) -> list[ServedOut]:
        first: dict[tuple[str | None, ...], ServedOut] = {}
        for retrieval in logged:
            ids = [choice["id"] for choice in retrieval.chosen]
            had = self._as_given(retrieval, ids, retrieval.versions)
            for choice in retrieval.chosen:
                lesson = had[choice["id"]]
                first.setdefault(
                    (choice["id"], choice["decision"], as_fact(lesson) if lesson else None),
                    ServedOut(
                        id=choice["id"],
                        retrieval_id=retrieval.id,
                        score=choice["score"],
                        decision=choice["decision"],
                        version=lesson.version if lesson else None,
                        problem=lesson.problem if lesson else None,
                        right_action=lesson.right_action if lesson else None,
                    ),
                )
        return list(first.values())

    def knowledge(self, logged: Sequence[Retrieval]) -> Knowledge:
        had: list[tuple[str, Item | None]] = []
        for retrieval in logged:
            had += self._as_given(retrieval, retrieval.examples or (), retrieval.versions).items()
            if facts := retrieval.fact_set_id and self._session.get(FactSet, retrieval.fact_set_id):
                had += self._as_given(retrieval, facts.ids, facts.versions).items()
        # An item that was reworded in the middle of the run stands there in both wordings.
        wordings = {(id, as_fact(item)): item for id, item in had if item}
        items = sorted(wordings.values(), key=lambda item: (item.id, item.version))
        return Knowledge(
            [item for item in items if item.kind != "example"],
            [item for item in items if item.kind == "example"],
            len({id for id, item in had if not item}),
        )

    def _as_given(
        self, retrieval: Retrieval, ids: Collection[str], named: dict[str, int] | None
    ) -> dict[str, Item | None]:
        """The version that is named or, where none is, the one of the retrieval's date."""

        def find(id: str) -> Item | None:
            versions, number = self._known[id], (named or {}).get(id)
            so_far = (
                x
                for x in reversed(versions)
                if (x.version <= number if number else x.updated_at <= retrieval.created_at)
            )
            # Erasing a claim's first speaker takes its early versions along.
            return next(so_far, versions[0] if versions else None)

        self._read(set(ids) - self._known.keys())
        return {id: find(id) for id in ids}

    def _read(self, ids: Collection[str]) -> None:
        if not ids:
            return
        items = {x.id: x for x in self._session.scalars(self._readable.where(Item.id.in_(ids)))}
        lasting = sa.select(Event).where(Event.lesson_id.in_(items), Event.action.not_in(_ROUTINE))
        self._known |= {id: [] for id in ids}
        for event in self._session.scalars(lasting.order_by(Event.version)):
            self._known[event.lesson_id].append(_as_of(items[event.lesson_id], event))
        for id, item in items.items():
            # An imported item may have come without its history.
            self._known[id] = self._known[id] or [item]


def _as_of(item: Item, event: Event) -> Item:
    """A copy that is never stored."""
    body = kinds.body_of(event.after.get("kind", item.kind), event.after)
    filing = {name: event.after.get(name) for name in history.FILING}
    return Item(id=item.id, body=body, version=event.version, updated_at=event.created_at, **filing)
