"""One embedding model with its own index, so that vectors of two models never mix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from app.db import Database
from app.experiences import triggers
from app.providers.embeddings import Embedder
from app.providers.index import Index, Vector
from app.providers.vectors import Matrix, unit
from app.retrieval import vector_cache
from app.retrieval.calibration import Calibration, calibrate
from app.retrieval.follower import Follower
from app.retrieval.models import LessonVectors


class Space:
    def __init__(self, db: Database, embedder: Embedder, index: Index) -> None:
        self.model = embedder.model
        self.embedder = embedder
        self.follower = Follower(db, index, self._centres)
        self._db = db
        self._calibration: Calibration | None = None

    def calibration(self) -> Calibration:
        self._calibration = self._calibration or calibrate(self.embedder.embed)
        return self._calibration

    def stored(self, lessons: Sequence[Any]) -> dict[str, dict[str, Matrix]]:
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
        stored = self.stored(lessons)
        lacking = [x for x in lessons if stored[x.id].keys() != set(triggers.all_texts(x))]
        texts = list({t for x in lacking for t in triggers.all_texts(x) if t not in stored[x.id]})
        if texts:
            fresh = dict(zip(texts, self.embedder.embed(texts), strict=True))
            for lesson in lacking:
                known = stored[lesson.id]
                known |= {t: fresh[t] for t in triggers.all_texts(lesson) if t not in known}
            self._keep({lesson.id: vector_cache.pack(stored[lesson.id]) for lesson in lacking})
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
