"""Brings a database from any released format to the current one, and keeps every row."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from app.kit.database.columns import JSON, UtcDateTime
from app.kit.database.engine import STORE_LOCK, Database, begin
from app.kit.errors import Conflict

_PACKAGE = Path(__file__).parents[2]
# A wheel carries the migrations inside the package; a checkout keeps them beside it.
FOLDER = next(p / "migrations" for p in (_PACKAGE, _PACKAGE.parent) if (p / "migrations").is_dir())


# SQLite's FTS5 keeps it in tables of its own, which no model describes and no backup holds.
FULL_TEXT_INDEX = "conversation_words_index"


def is_described(name: str | None, *_: object) -> bool:
    return not (name or "").startswith(FULL_TEXT_INDEX)


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(FOLDER).replace("%", "%%"))
    return config


def known_formats() -> list[str]:
    """Oldest first."""
    return [s.revision for s in ScriptDirectory.from_config(_config()).walk_revisions()][::-1]


def format_of(connection: sa.Connection) -> str | None:
    """None for an empty database."""
    return MigrationContext.configure(connection).get_current_revision()


@contextmanager
def changing_tables(db: Database) -> Iterator[sa.Connection]:
    """One transaction in which tables may be rebuilt.

    SQLite alters a table by copying it and dropping the old one. With foreign keys on, that
    drop fails, or cascades and empties other tables. So they are off, and checked at the end.
    """
    with db.engine.connect() as connection:
        try:
            if db.is_sqlite:
                # It has no effect inside a transaction.
                connection.exec_driver_sql("PRAGMA foreign_keys=OFF")
            else:
                # A migration or a restore takes as long as it takes, and so does waiting for one.
                cast(Any, connection.connection.driver_connection).seconds = None
            begin(connection, STORE_LOCK)
            yield connection
            if db.is_sqlite:
                _check_foreign_keys(connection)
            connection.commit()
        finally:
            # Closed for good, so that no request gets a connection without foreign keys.
            connection.invalidate()


def _check_foreign_keys(connection: sa.Connection) -> None:
    if orphan := connection.exec_driver_sql("PRAGMA foreign_key_check").first():
        raise Conflict(
            f"A row of `{orphan.table}` would refer to a missing row of `{orphan.parent}`.",
            "Nothing was changed. Please report it.",
        )


def upgrade(connection: sa.Connection, format: str = "head") -> None:
    """Run the migrations up to that format. Call it within `changing_tables`."""
    config = _config()
    config.attributes["connection"] = connection
    command.upgrade(config, format)


def migrate(db: Database) -> None:
    """Bring the database to the current format, all or nothing."""
    with db.engine.connect() as connection:
        found, known = format_of(connection), known_formats()
    if found and found not in known:
        raise Conflict(
            f"The database has format {found}, and this version reads up to {known[-1]}.",
            "Run the newer version that wrote it, or restore a backup from before the upgrade.",
        )
    if found != known[-1]:
        with changing_tables(db) as connection:
            upgrade(connection)


def tables_in(connection: sa.Connection) -> sa.MetaData:
    """The tables as they stand in the database, whatever its format, with our column types."""
    tables = sa.MetaData()
    tables.reflect(connection, only=is_described)
    for column in (column for table in tables.tables.values() for column in table.columns):
        if isinstance(column.type, sa.DateTime):
            column.type = UtcDateTime()
        elif isinstance(column.type, sa.JSON):
            column.type = JSON
    return tables
