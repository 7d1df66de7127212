"""Copies the whole database to one file and back, from either engine to either."""

import base64
import gzip
import json
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from app.db import STORE_LOCK, Database, UtcDateTime
from app.errors import Conflict, Invalid
from app.tables import metadata

BATCH_SIZE = 1000
_END = {"end": True}


def _encode(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def decode(column: sa.Column[Any], value: Any) -> Any:
    if value is not None and isinstance(column.type, UtcDateTime):
        return datetime.fromisoformat(value)
    return (
        base64.b64decode(value)
        if value is not None and isinstance(column.type, sa.LargeBinary)
        else value
    )


def _format_of(connection: sa.Connection) -> str:
    return str(connection.scalar(sa.text("SELECT version_num FROM alembic_version")))


def write(db: Database, path: Path) -> Iterator[int]:
    """One consistent snapshot, while the service goes on. Yields a count of rows for each batch."""
    partial = path.with_name(f"{path.name}.partial")
    # It holds Dify's keys, and all the lessons.
    partial.touch(0o600)
    with db.engine.connect() as connection, gzip.open(partial, "wt", 1, "utf-8") as file:
        connection.exec_driver_sql(
            "BEGIN" if db.is_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        )
        print(json.dumps({"hindsight_backup": _format_of(connection)}), file=file)
        for table in metadata.sorted_tables:
            for rows in (
                connection.execute(sa.select(table).execution_options(yield_per=BATCH_SIZE))
                .mappings()
                .partitions()
            ):
                file.writelines(
                    json.dumps([table.name, dict(row)], default=_encode) + "\n" for row in rows
                )
                yield len(rows)
        print(json.dumps(_END), file=file)
    partial.replace(path)


def read(db: Database, path: Path) -> Iterator[int]:
    """Into an empty store, all or nothing."""
    try:
        with gzip.open(path, "rt", encoding="utf-8") as file, db.write(STORE_LOCK) as session:
            connection = session.connection()
            if (format := json.loads(next(file))["hindsight_backup"]) != _format_of(connection):
                raise Invalid(
                    f"The backup has format {format}.",
                    "Restore it with the version that made it, then upgrade.",
                )
            _empty(connection)
            lines = iter(lambda: json.loads(next(file, "")), _END)
            for name, entries in groupby(lines, key=lambda entry: entry[0]):
                table = metadata.tables[name]
                rows = (
                    {key: decode(table.c[key], value) for key, value in row.items()}
                    for _, row in entries
                )
                while batch := list(islice(rows, BATCH_SIZE)):
                    connection.execute(sa.insert(table), batch)
                    yield len(batch)
            if not db.is_sqlite:
                connection.exec_driver_sql(
                    "SELECT setval('workspaces_id_seq', max(id)) FROM workspaces"
                )
    except (gzip.BadGzipFile, EOFError, ValueError, LookupError, TypeError, StopIteration):
        raise Invalid(
            f"{path} is not a whole backup.", "Nothing was restored. Copy the file again."
        ) from None


def _empty(connection: sa.Connection) -> None:
    for name in ("experiences", "apps", "reflections"):
        if connection.scalar(sa.select(sa.func.count()).select_from(metadata.tables[name])):
            raise Conflict(
                "This store is in use.", "Restore into a new data folder or an empty database."
            )
    for table in reversed(metadata.sorted_tables):
        connection.execute(sa.delete(table))
