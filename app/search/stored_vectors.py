"""The embeddings of each lesson's texts, kept in the database.

Scoring reads them, and an index is rebuilt from them without calling the model.
"""

import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from zlib import crc32

import numpy as np
import sqlalchemy as sa
from cachetools import LRUCache
from sqlalchemy.orm import Mapped, lazyload, mapped_column

from app.adapters.vectors import Matrix
from app.core.knowledge import triggers
from app.core.knowledge.models import Item
from app.kit.database import properties
from app.kit.database.columns import Base
from app.kit.database.engine import STORE_LOCK, Database

DELETED_AT_ONCE = 500
CACHED_LESSONS = 2000
_ONLY_MODEL = "only_stored_model"


class ItemVectors(Base):
    __tablename__ = "lesson_vectors"

    item_id: Mapped[str] = mapped_column(
        "experience_id", sa.ForeignKey("experiences.id"), primary_key=True
    )
    model: Mapped[str] = mapped_column(primary_key=True)
    packed: Mapped[bytes]


@dataclass(frozen=True)
class EmbeddedItem:
    item: Item
    # By text. A text that still waits for its embedding is missing.
    vectors: dict[str, Matrix]


def pack(vectors: Mapping[str, Matrix]) -> bytes:
    """A count, a checksum for each text, and then the vectors at half precision."""
    header = np.array([len(vectors), *(crc32(text.encode()) for text in vectors)], "<u4")
    return header.tobytes() + np.array(list(vectors.values()), "<f2").tobytes()


def unpack(packed: bytes | None, texts: Iterable[str]) -> dict[str, Matrix]:
    """The vectors of those texts that have one."""
    if not packed:
        return {}
    count = int.from_bytes(packed[:4], "little")
    checksums = np.frombuffer(packed, "<u4", count, offset=4).tolist()
    rows = np.frombuffer(packed, "<f2", offset=4 + 4 * count).astype(np.float32).reshape(count, -1)
    by_checksum = dict(zip(checksums, rows, strict=True))
    return {t: row for t in texts if (row := by_checksum.get(crc32(t.encode()))) is not None}


_WITH_VECTORS = (
    sa.select(Item, ItemVectors.packed)
    .outerjoin(
        ItemVectors,
        (ItemVectors.item_id == Item.id) & (ItemVectors.model == sa.bindparam("model")),
    )
    .where(Item.id.in_(sa.bindparam("ids")))
    .options(lazyload("*"))
)


def load(db: Database, model: str, ids: Collection[str]) -> dict[str, EmbeddedItem]:
    """These lessons as they are now, by id."""
    if not ids:
        return {}
    with db.read() as session:
        rows = session.execute(_WITH_VECTORS, {"model": model, "ids": list(ids)}).all()
    return {
        item.id: EmbeddedItem(item, unpack(packed, triggers.all_texts(item)))
        for item, packed in rows
    }


# The last three say whether it is served, so they count even where no version was made.
_STAMP = ("id", "version", "revision", "status", "confidence", "expires_at")
_VERSIONS = sa.select(*(getattr(Item, name) for name in _STAMP)).where(
    Item.id.in_(sa.bindparam("ids"))
)


class ItemCache:
    """Like `load`, which it spares for the lessons that the database says are unchanged.

    Searches share what it gives, and must not change it. Counts that make no version may be old.
    """

    def __init__(self, db: Database, model: str) -> None:
        self._db, self._model, self._lock = db, model, threading.Lock()
        self._kept: LRUCache[tuple[object, ...], EmbeddedItem] = LRUCache(CACHED_LESSONS)

    def load(self, ids: Collection[str]) -> dict[str, EmbeddedItem]:
        if not ids:
            return {}
        with self._db.engine.connect() as connection:
            versions = connection.execute(_VERSIONS, {"ids": list(ids)}).all()
        with self._lock:
            found = {row.id: x for row in versions if (x := self._kept.get(tuple(row)))}
        read = load(self._db, self._model, [row.id for row in versions if row.id not in found])
        with self._lock:
            for embedded in read.values():
                if embedded.vectors.keys() >= set(triggers.all_texts(embedded.item)):
                    self._kept[attrgetter(*_STAMP)(embedded.item)] = embedded
        return found | read


def by_text(db: Database, model: str, items: Sequence[Item]) -> dict[str, Matrix]:
    """The vectors that are stored for the problems and the advice of lessons at hand."""
    texts = {x.id: (x.problem, x.right_action) for x in items}
    stored = sa.select(ItemVectors.item_id, ItemVectors.packed).filter_by(model=model)
    with db.read() as session:
        rows = session.execute(stored.where(ItemVectors.item_id.in_(texts))).all()
    return {text: row for id, packed in rows for text, row in unpack(packed, texts[id]).items()}


def save(db: Database, model: str, embedded: Sequence[EmbeddedItem]) -> None:
    """Store the vectors of one workspace's lessons, unless a lesson has changed since it was read."""
    insert = db.insert(ItemVectors)
    upsert = insert.on_conflict_do_update(
        index_elements=[ItemVectors.item_id, ItemVectors.model],
        set_={"packed": insert.excluded.packed},
    )
    latest = sa.select(Item.id, Item.revision).where(
        Item.id.in_([entry.item.id for entry in embedded])
    )
    with db.write(embedded[0].item.workspace_id, durable=False) as session:
        revisions = dict(session.execute(latest).all())
        if rows := [
            {"item_id": entry.item.id, "model": model, "packed": pack(entry.vectors)}
            for entry in embedded
            if revisions.get(entry.item.id) == entry.item.revision
        ]:
            session.execute(upsert, rows)


def keep_only(db: Database, model: str) -> None:
    """Delete what other models embedded. It looks once for each change of model."""
    others, cursor = ItemVectors.model != model, ""
    page = sa.select(ItemVectors.item_id).order_by(ItemVectors.item_id).limit(DELETED_AT_ONCE)
    while True:
        with db.read() as session:
            if properties.get(session, _ONLY_MODEL) == model:
                return
            ids = session.scalars(page.where(others, ItemVectors.item_id > cursor)).all()
        with db.write(STORE_LOCK) as session:
            if ids:
                cursor = ids[-1]
                session.execute(sa.delete(ItemVectors).where(others, ItemVectors.item_id.in_(ids)))
            else:
                properties.put(session, _ONLY_MODEL, model)
