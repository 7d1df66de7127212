"""Who has made a claim. A claim waits with the count of different people, and never goes live by it."""

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, Session, mapped_column

from app.core.knowledge.models import Item
from app.kit.database.columns import Base


class Voice(Base):
    __tablename__ = "voices"

    item_id: Mapped[str] = mapped_column(
        "experience_id", sa.ForeignKey("experiences.id"), primary_key=True
    )
    reflection_id: Mapped[str] = mapped_column(primary_key=True, index=True)
    run_id: Mapped[str] = mapped_column(index=True)
    # The end user's digest or, without one, the conversation's id.
    person: Mapped[str]


def recount(session: Session, item: Item) -> None:
    people = sa.select(sa.func.count(Voice.person.distinct())).where(Voice.item_id == item.id)
    item.said_by = session.scalar(people) or 0


def add(session: Session, item: Item, reflection_id: str, run_id: str, person: str) -> None:
    session.flush()
    session.merge(Voice(item_id=item.id, reflection_id=reflection_id, run_id=run_id, person=person))
    recount(session, item)
