"""An embedding model with its calibration, and the vectors that it gives to lessons."""

import json
import threading
from collections.abc import Sequence

import numpy as np
import sqlalchemy as sa
from cachetools import LRUCache
from sqlalchemy.orm import Session

from app.adapters.embeddings.interface import Embedder, EmbeddingsUnavailable
from app.adapters.index.interface import Vector
from app.adapters.vectors import Matrix, unit
from app.core.knowledge import triggers
from app.kit.clock import new_id
from app.kit.database import properties
from app.kit.database.engine import STORE_LOCK, Database
from app.kit.messages import say
from app.kit.text import simplified
from app.search import stored_vectors
from app.search.scoring.calibration import PROBES, Calibration, calibrate
from app.search.stored_vectors import EmbeddedItem, ItemVectors

SAME_MODEL = 0.95
REMEMBERED_TURNS = 2000
REPLACED = say("The embedding model was replaced, and the lessons are being embedded again.")


def revision_of(session: Session, model: str) -> str:
    """Changes whenever another model is found behind this name."""
    return properties.get(session, f"model_revision:{model}")


class EmbeddingModel:
    """Every method raises EmbeddingsUnavailable while the model can't be used."""

    def __init__(self, db: Database, embedder: Embedder) -> None:
        self.name = embedder.model
        self.embedder = embedder
        self.lessons = stored_vectors.ItemCache(db, self.name)
        self._db = db
        self._calibration: Calibration | None = None
        self._was_replaced = False
        self._recent: LRUCache[str, Matrix] = LRUCache(REMEMBERED_TURNS)
        self._reported: LRUCache[str, Matrix] = LRUCache(REMEMBERED_TURNS)
        self._recent_lock, self._probe_lock = threading.Lock(), threading.Lock()

    def embed(self, texts: Sequence[str], *, asker: int | None = None) -> Matrix:
        vectors = self.embedder.embed(list(map(simplified, texts)), asker=asker)
        if vectors.shape[1] != self.calibration().centres.shape[1]:
            self._calibration = None
            self.calibration()
        return vectors

    def embed_turns(
        self, texts: Sequence[str], asker: int, *, may_recall: bool
    ) -> dict[str, Matrix]:
        """Vectors by text. They are kept, so that a conversation's next turn embeds only itself."""
        return self._kept_in(self._recent, texts, asker, may_recall=may_recall)

    def embed_for_report(self, texts: Sequence[str]) -> dict[str, Matrix]:
        """The same for a report, which needs the same texts each time that it is made."""
        return self._kept_in(self._reported, texts, None, may_recall=True)

    def _kept_in(
        self,
        kept: LRUCache[str, Matrix],
        texts: Sequence[str],
        asker: int | None,
        *,
        may_recall: bool,
    ) -> dict[str, Matrix]:
        with self._recent_lock:
            vectors = {t: kept[t] for t in texts if may_recall and t in kept}
        if new := [text for text in dict.fromkeys(texts) if text not in vectors]:
            vectors |= zip(new, self.embed(new, asker=asker), strict=True)
            with self._recent_lock:
                kept.update(vectors)
        return vectors

    def calibration(self) -> Calibration:
        if self._calibration is None and not self._was_replaced:
            vectors = self.embedder.embed(PROBES)
            # Only the first to record a new probe sees that it differs.
            with self._probe_lock:
                self._was_replaced |= self._record_probe(vectors[0])
                self._calibration = calibrate(vectors)
        if self._was_replaced or self._calibration is None:
            raise EmbeddingsUnavailable(REPLACED)
        return self._calibration

    def _record_probe(self, probe: Matrix) -> bool:
        """Whether a known sentence's vector has changed: a server may reuse a model's name."""
        with self._db.write(STORE_LOCK) as session:
            stored = properties.get(session, f"probe:{self.name}")
            before = np.array(json.loads(stored)) if stored else probe
            differs = bool(before.shape != probe.shape or before @ probe < SAME_MODEL)
            if differs or not stored:
                rounded = [round(x, 4) for x in probe.tolist()]
                properties.put(session, f"probe:{self.name}", json.dumps(rounded))
            if differs:
                properties.put(session, f"model_revision:{self.name}", new_id())
                session.execute(sa.delete(ItemVectors).filter_by(model=self.name))
        return differs

    def lesson_vectors(self, items: Sequence[EmbeddedItem]) -> list[Vector]:
        """The mean of each lesson's phrases. Only new texts are embedded, and then stored."""
        self.calibration()
        lacking = {
            embedded.item.id: texts
            for embedded in items
            if (texts := set(triggers.all_texts(embedded.item)) - embedded.vectors.keys())
        }
        if lacking:
            new = list(set().union(*lacking.values()))
            vectors = dict(zip(new, self.embed(new), strict=True))
            changed = [embedded for embedded in items if embedded.item.id in lacking]
            for embedded in changed:
                embedded.vectors.update({text: vectors[text] for text in lacking[embedded.item.id]})
            stored_vectors.save(self._db, self.name, changed)
        return [
            unit(
                np.mean(
                    [embedded.vectors[text] for text in triggers.phrases(embedded.item)], axis=0
                )
            )
            for embedded in items
        ]
