"""Named values that hold for the whole store, such as the admin key's hash."""

import sqlalchemy as sa
from sqlalchemy.orm import Mapped, Session, mapped_column

from app.kit.database.columns import Base


class Fact(Base):
    __tablename__ = "facts"

    name: Mapped[str] = mapped_column(primary_key=True)
    value: Mapped[str]


_VALUE = sa.select(Fact.value).where(Fact.name == sa.bindparam("name"))


def get(session: Session, name: str) -> str:
    """The value, or an empty string if it was never set."""
    return session.scalar(_VALUE, {"name": name}) or ""


def put(session: Session, name: str, value: str) -> None:
    session.merge(Fact(name=name, value=value))
