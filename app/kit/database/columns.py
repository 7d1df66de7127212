"""The base class and the column types that all tables share."""

import json
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar

import sqlalchemy as sa
from sqlalchemy.orm import DeclarativeBase, MappedColumn, mapped_column

from app.kit import messages
from app.kit.clock import new_id, now


class UtcDateTime(sa.TypeDecorator[datetime]):
    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class MessageText(sa.TypeDecorator[str]):
    """Text. A message with parameters is kept as JSON, behind a mark, so that it can be translated."""

    impl = sa.Text
    cache_ok = True
    _MARK = "\x1e"

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        if value and (getattr(value, "parameters", None) or value.startswith(self._MARK)):
            return self._MARK + json.dumps(messages.to_data(value), ensure_ascii=False)
        return value and str.__str__(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        if value and value.startswith(self._MARK):
            with suppress(ValueError, LookupError):
                stored: str = messages.from_data(json.loads(value[1:]))
                return stored
        return value


JSON = sa.JSON(none_as_null=True)
Id = Annotated[str, mapped_column(primary_key=True, default=new_id)]
Created = Annotated[datetime, mapped_column(default=now)]
WorkspaceId = Annotated[int, mapped_column(sa.ForeignKey("workspaces.id"))]


def child_of(table: str, **options: Any) -> MappedColumn[Any]:
    """A key to a parent, with which the row is deleted."""
    return mapped_column(sa.ForeignKey(f"{table}.id", ondelete="CASCADE"), **options)


class Base(DeclarativeBase):
    metadata = sa.MetaData(
        naming_convention={
            "ix": "ix_%(table_name)s_%(column_0_N_name)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        str: sa.Text,
        datetime: UtcDateTime,
        dict[str, Any]: JSON,
        list[Any]: JSON,
    }
