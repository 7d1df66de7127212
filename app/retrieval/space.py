"""One embedding model with its own index, so that vectors of two models never mix."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import sqlalchemy as sa

from app.access.models import Fact
from app.db import STORE_LOCK, Database
from app.experiences import triggers
from app.providers.embeddings import Embedder
from app.providers.index import Index, IndexUnavailable, Vector
from app.providers.vectors import Matrix, unit
from app.retrieval import vector_cache
from app.retrieval.calibration import PROBES, Calibration, calibrate
from app.retrieval.follower import Follower
from app.retrieval.lesson_cache import LessonCache
from app.retrieval.models import LessonVectors

SAME_MODEL = 0.95


class Space:
    def __init__(self, db: Database, embedder: Embedder, index: Index) -> None:
        self.model = embedder.model
        self.probe_fact = f"probe:{self.model}"
        self.embedder = embedder
        self.follower = Follower(db, index, self._centres)
        self.lessons = LessonCache(db, self.model)
        self._db = db
        self._calibration: Calibration | None = None

    def calibration(self, dimensions: int | None = None) -> Calibration:
        """`dimensions` is the size of a vector that the model has just given."""
        if self._calibration is None or dimensions not in (
            None,
            self._calibration.centres.shape[1],
        ):
            vectors = self.embedder.embed(PROBES)
            self._notice_a_swap(vectors[0])
            self._calibration = calibrate(vectors)
        return self._calibration

    def _notice_a_swap(self, probe: Matrix) -> None:
        """A local server may put another model behind the same name. A known sentence shows it."""
        with self._db.write(STORE_LOCK) as session:
            fact = session.get(Fact, self.probe_fact)
            before = np.array(json.loads(fact.value)) if fact else probe
            swapped = before.shape != probe.shape or before @ probe < SAME_MODEL
            if swapped or not fact:
                session.merge(
                    Fact(
                        name=self.probe_fact,
                        value=json.dumps([round(x, 4) for x in probe.tolist()]),
                    )
                )
            if swapped:
                session.execute(sa.delete(LessonVectors).filter_by(model=self.model))
        if swapped:
            self.lessons.clear()
            with suppress(IndexUnavailable):
                self.follower.clear()

    def _stored(self, lessons: Sequence[Any]) -> dict[str, dict[str, Matrix]]:
        """By lesson id, the vector of each of its texts that has been embedded."""
        query = sa.select(LessonVectors.experience_id, LessonVectors.packed).where(
            LessonVectors.model == self.model,
            LessonVectors.experience_id.in_([lesson.id for lesson in lessons]),
        )
        with self._db.read() as session:
            packed = dict(session.execute(query).all())
        return {x.id: vector_cache.unpack(packed.get(x.id), triggers.all_texts(x)) for x in lessons}

    def _centres(self, lessons: Sequence[Any]) -> list[Vector]:
        """A lesson's point is the mean of its triggers. Only new texts are embedded."""
        self.calibration()
        stored = self._stored(lessons)
        lacking = [x for x in lessons if stored[x.id].keys() != set(triggers.all_texts(x))]
        texts = list({t for x in lacking for t in triggers.all_texts(x) if t not in stored[x.id]})
        if texts:
            fresh = dict(zip(texts, self.embedder.embed(texts), strict=True))
            for lesson in lacking:
                known = stored[lesson.id]
                known |= {t: fresh[t] for t in triggers.all_texts(lesson) if t not in known}
        packed = {lesson.id: vector_cache.pack(stored[lesson.id]) for lesson in lessons}
        if texts:
            self._keep({lesson.id: packed[lesson.id] for lesson in lacking})
        for lesson in lessons:
            self.lessons.keep(lesson, packed[lesson.id])
        return [
            unit(np.mean([stored[x.id][t] for t in triggers.phrases(x)], axis=0)) for x in lessons
        ]

    def _keep(self, packed: dict[str, bytes]) -> None:
        insert = self._db.insert(LessonVectors)
        upsert = insert.on_conflict_do_update(
            index_elements=["experience_id", "model"], set_={"packed": insert.excluded.packed}
        )
        rows = [
            {"experience_id": id, "model": self.model, "packed": packed[id]}
            for id in sorted(packed)
        ]
        with self._db.quick_write() as connection:
            connection.execute(upsert, rows)
