from typing import Any

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, mapped_column

from app.db import Base, Created, Id, WorkspaceId


class Retrieval(Base):
    __tablename__ = "retrievals"
    __table_args__ = (
        sa.Index(None, "workspace_id", "run_id"),
        sa.Index(None, "workspace_id", "created_at"),
    )

    id: Mapped[Id]
    workspace_id: Mapped[WorkspaceId]
    app: Mapped[str]
    # The caller's run id, or else this retrieval's own id.
    run_id: Mapped[str]
    query: Mapped[str]
    domain: Mapped[str | None]
    # One {id, score, decision, trial} for each lesson that was chosen, served or not.
    chosen: Mapped[list[Any]]
    relevant: Mapped[int]
    served: Mapped[int]
    by_knowledge_api: Mapped[bool]
    milliseconds: Mapped[float]
    created_at: Mapped[Created]


class RetrievedCount(Base):
    """Apart from the lesson's row, so that retrieval never waits for a write to a lesson."""

    __tablename__ = "retrieved_counts"

    experience_id: Mapped[str] = mapped_column(primary_key=True)
    count: Mapped[int]


class LessonVectors(Base):
    """A cache of embeddings, so that the index rebuilds without the model's help."""

    __tablename__ = "lesson_vectors"

    experience_id: Mapped[str] = mapped_column(sa.ForeignKey("experiences.id"), primary_key=True)
    model: Mapped[str] = mapped_column(primary_key=True)
    packed: Mapped[bytes]


class Exposure(Base):
    """How many runs took part in an experiment, whether or not their outcome is known."""

    __tablename__ = "exposures"

    experience_id: Mapped[str] = mapped_column(primary_key=True)
    experiment: Mapped[int] = mapped_column(primary_key=True)
    shown: Mapped[int]
    withheld: Mapped[int]
