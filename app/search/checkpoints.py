"""How far an index is known to be whole, so that a start need not compare every lesson.

The index and the database each keep a mark. It counts only while the two agree, so an index that
was lost, or a database that was replaced, is noticed.
"""

from pydantic import BaseModel

from app.adapters.index.interface import Index
from app.kit.clock import new_id
from app.kit.database import facts
from app.kit.database.engine import STORE_LOCK, Database


class Checkpoint(BaseModel):
    # By workspace: every change up to this revision is indexed.
    revisions: dict[int, int]
    audit_from: str
    changes_since_optimizing: int


def save(db: Database, index: Index, kind: str, checkpoint: Checkpoint) -> None:
    mark = new_id()
    with db.write(STORE_LOCK) as session:
        facts.put(session, f"checkpoint:{kind}", f"{mark} {checkpoint.model_dump_json()}")
    index.set_mark(mark)


def load(db: Database, index: Index, kind: str) -> Checkpoint | None:
    with db.read() as session:
        mark, _, stored = facts.get(session, f"checkpoint:{kind}").partition(" ")
    return Checkpoint.model_validate_json(stored) if mark and mark == index.mark() else None
