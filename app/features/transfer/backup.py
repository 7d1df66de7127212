"""Copies the whole database to one file and back, from either engine to either."""

import base64
import gzip
import json
import zlib
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from app.core.providers.models import StoredProvider
from app.core.workspaces.models import DifyConnection
from app.kit.database import migrations
from app.kit.database.columns import UtcDateTime
from app.kit.database.engine import Database
from app.kit.errors import Conflict, Invalid

BATCH_SIZE = 1000
_END = {"end": True}
_DAMAGE = (gzip.BadGzipFile, zlib.error, EOFError, ValueError, LookupError, TypeError)

# A table's name and one of its rows.
Line = tuple[str, dict[str, Any]]


def _encode(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _decode(column: sa.Column[Any], value: Any) -> Any:
    if value is not None and isinstance(column.type, UtcDateTime):
        return datetime.fromisoformat(value)
    if value is not None and isinstance(column.type, sa.LargeBinary):
        return base64.b64decode(value)
    return value


def keys_held(connection: sa.Connection) -> str | None:
    """A warning, if the store has keys of other services. Ours are kept only as digests."""
    held = [
        f"{kind} {name}"
        for kind, table in (("provider", StoredProvider), ("Dify app", DifyConnection))
        for name in connection.scalars(sa.select(table.name).where(table.api_key.is_not(None)))
    ]
    return f"Keep it private: it holds the API keys of {', '.join(held)}." if held else None


def write(db: Database, tables: sa.MetaData, path: Path) -> Iterator[int]:
    """One consistent snapshot, while the service goes on. Yields a count of rows for each batch."""
    partial = path.with_name(f"{path.name}.partial")
    # It may hold keys, and it holds all the lessons.
    partial.touch(0o600)
    with db.engine.connect() as connection, gzip.open(partial, "wt", 1, "utf-8") as file:
        connection.exec_driver_sql(
            "BEGIN" if db.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        )
        opening = {"hindsight_backup": migrations.format_of(connection)}
        warning = keys_held(connection)
        print(json.dumps(opening | ({"warning": warning} if warning else {})), file=file)
        # As the database has them, so that every value is plain data.
        stored = migrations.tables_in(connection).tables
        for table in (stored[model.name] for model in tables.sorted_tables):
            everything = sa.select(table).execution_options(yield_per=BATCH_SIZE)
            for rows in connection.execute(everything).mappings().partitions():
                file.writelines(
                    json.dumps([table.name, dict(row)], default=_encode) + "\n" for row in rows
                )
                yield len(rows)
        print(json.dumps(_END), file=file)
    partial.replace(path)


def restore(db: Database, tables: sa.MetaData, path: Path) -> Iterator[int]:
    """Fill an unused store, all or nothing. Yields a count of rows for each batch.

    The rows go into tables of the backup's own format, which are then migrated like any store.
    """
    try:
        with (
            gzip.open(path, "rt", encoding="utf-8") as file,
            migrations.changing_tables(db) as connection,
        ):
            format = json.loads(next(file, ""))["hindsight_backup"]
            if format not in migrations.known_formats():
                raise Invalid(
                    f"The backup has format {format}, which is newer than this version.",
                    "Upgrade Hindsight Store, then restore it.",
                )
            _drop_unused(connection, tables)
            migrations.upgrade(connection, format)
            yield from insert_rows(connection, iter(lambda: json.loads(next(file, "")), _END))
            migrations.upgrade(connection)
    except _DAMAGE:
        raise Invalid(
            f"{path} is not a whole backup.", "Nothing was restored. Copy the file again."
        ) from None


def insert_rows(connection: sa.Connection, lines: Iterable[Line]) -> Iterator[int]:
    """Put a backup's rows into the tables as they stand. Yields a count for each batch."""
    tables = migrations.tables_in(connection).tables
    for name, group in groupby(lines, key=lambda line: line[0]):
        table = tables[name]
        rows = ({key: _decode(table.c[key], x) for key, x in row.items()} for _, row in group)
        while batch := list(islice(rows, BATCH_SIZE)):
            connection.execute(sa.insert(table), batch)
            yield len(batch)
    if connection.dialect.name == "postgresql":
        for name in tables.keys() & {"workspaces", "conversation_words", "pending_calls"}:
            connection.exec_driver_sql(f"SELECT setval('{name}_id_seq', max(id)) FROM {name}")


def _drop_unused(connection: sa.Connection, tables: sa.MetaData) -> None:
    for name in ("experiences", "apps", "conversations", "providers"):
        if connection.scalar(sa.select(sa.func.count()).select_from(tables.tables[name])):
            raise Conflict(
                "This store is in use.", "Restore into a new data folder or an empty database."
            )
    tables.drop_all(connection)
    connection.exec_driver_sql("DROP TABLE alembic_version")
    connection.exec_driver_sql(f"DROP TABLE IF EXISTS {migrations.FULL_TEXT_INDEX}")
