"""Reads the lessons that an index proposed, ready to be scored.

What a revision fixes is kept in memory. The revision itself, the status and all else that can
change are read from the database for every search. The least recently used make room.
"""

import threading
from collections import OrderedDict, namedtuple
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from app.db import Database
from app.experiences import triggers
from app.experiences.models import Experience
from app.retrieval import vector_cache
from app.retrieval.features import Candidate, prepare
from app.retrieval.models import LessonVectors

MAX_BYTES = 64 * 2**20
# What Python's objects add to a lesson's texts and vectors.
OVERHEAD_BYTES = 1500
WARMING_BATCH = 120
# Places for ids come in blocks, so that a few statements serve every count.
BLOCK = 12

_FIXED = """workspace_id kind scene domain problem wrong_action right_action source_query tool
    parameters triggers app created_at""".split()  # noqa: SIM905
_LIVE = ["revision", *(c.name for c in triggers.SERVED_COLUMNS if c.name not in _FIXED)]
# `vectors` holds those of the candidate's texts that have been embedded.
Row = namedtuple("Row", [*_FIXED, "candidate", "vectors", *_LIVE])  # type: ignore[misc]


class _Content(NamedTuple):
    revision: int
    # The part of a Row before its live columns.
    values: tuple[Any, ...]
    size: int


@cache
def _live(places: int) -> sa.Select[Any]:
    ids = [sa.bindparam(f"id{i}", type_=sa.Text) for i in range(places)]
    return sa.select(*Experience.__table__.c[*_LIVE]).where(Experience.id.in_(ids))


@cache
def _whole(places: int) -> sa.Select[Any]:
    of_model = (LessonVectors.experience_id == Experience.id) & (
        LessonVectors.model == sa.bindparam("model")
    )
    return (
        _live(places)
        .add_columns(*Experience.__table__.c[*_FIXED], LessonVectors.packed)
        .outerjoin(LessonVectors, of_model)
    )


class LessonCache:
    def __init__(self, db: Database, model: str) -> None:
        self._db = db
        self._model = model
        self._kept: OrderedDict[str, _Content] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def load(self, ids: Sequence[str]) -> dict[str, Any]:
        if not ids:
            return {}
        padded = [*ids, *[ids[0]] * (-len(ids) % BLOCK)]
        places = {f"id{i}": id for i, id in enumerate(padded)}
        with self._lock:
            kept = {id: content for id in ids if (content := self._kept.get(id))}
            for id in kept:
                self._kept.move_to_end(id)
        if len(kept) == len(ids):
            live = self._db.run(_live(len(places)), **places)
            if all(kept[x.id].revision == x.revision for x in live):
                return {x.id: Row._make(kept[x.id].values + x) for x in live}
        whole = self._db.run(_whole(len(places)), model=self._model, **places)
        return {x.id: Row._make(self._current(x).values + x[: len(_LIVE)]) for x in whole}

    def _current(self, lesson: Any) -> _Content:
        kept = self._kept.get(lesson.id)
        if kept and kept.revision == lesson.revision:
            return kept
        return self.keep(lesson, lesson.packed)

    def keep(self, lesson: Any, packed: bytes | None) -> _Content:
        phrases, against = triggers.phrases(lesson), triggers.counter_examples(lesson)
        candidate = Candidate(phrases, against, triggers.taught(lesson), triggers.advice(lesson))
        prepare(texts := [*phrases, *against, candidate.advice])
        vectors = vector_cache.unpack(packed, phrases + against)
        content = _Content(
            lesson.revision,
            (*[getattr(lesson, name) for name in _FIXED], candidate, vectors),
            OVERHEAD_BYTES
            + 2 * len(packed or b"")
            + 3 * sum(map(len, texts))
            + len(str(lesson.parameters)),
        )
        # An embedding can arrive without a new revision.
        if vectors.keys() == {*phrases, *against}:
            self._store(lesson.id, content)
        return content

    def _store(self, id: str, content: _Content) -> None:
        with self._lock:
            replaced = self._kept.pop(id, None)
            self._kept[id] = content
            self._size += content.size - (replaced.size if replaced else 0)
            while self._size > MAX_BYTES:
                self._size -= self._kept.popitem(last=False)[1].size

    def warm_up(self) -> Iterator[bool]:
        """Load the newest lessons, a batch at each step, until there is no more room."""
        with self._db.read() as session:
            ids = session.scalars(
                sa.select(Experience.id)
                .filter_by(status="active")
                .order_by(Experience.id.desc())
                .limit(MAX_BYTES // OVERHEAD_BYTES)
            ).all()
        for start in range(0, len(ids), WARMING_BATCH):
            if self._size < 0.9 * MAX_BYTES:
                self.load(ids[start : start + WARMING_BATCH])
                yield True

    def clear(self) -> None:
        with self._lock:
            self._kept, self._size = OrderedDict(), 0
