"""Connections, transactions and migrations, alike on SQLite and PostgreSQL."""

import json
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, ClassVar

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from pydantic_core import from_json
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import DeclarativeBase, Session, mapped_column

from app.prepared import Prepared, Statement

STORE_LOCK = 0
# Keeps our advisory locks apart from those of other programs in the same database.
LOCK_SPACE = 0x48534854
# For each connection. It holds the pages of 10,000 lessons.
QUICK_CACHE_KB = 24_000


def now() -> datetime:
    return datetime.now(UTC)


def new_id() -> str:
    """32 hex digits that sort by time, so that ids serve as cursors."""
    return f"{time.time_ns() // 1000:014x}{secrets.token_hex(9)}"


class UtcDateTime(sa.TypeDecorator[datetime]):
    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


Id = Annotated[str, mapped_column(primary_key=True, default=new_id)]
Created = Annotated[datetime, mapped_column(default=now)]
WorkspaceId = Annotated[int, mapped_column(sa.ForeignKey("workspaces.id"))]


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
        dict[str, Any]: sa.JSON(none_as_null=True),
        list[Any]: sa.JSON(none_as_null=True),
    }


class Database:
    def __init__(self, url: str) -> None:
        self.is_sqlite = url.startswith("sqlite")
        self.engine = self._connect(url, durable=True)
        self._quick = self._connect(url, durable=False)
        self._prepared = Prepared(self._quick)
        # SQLite has one writer; queueing here is fairer and faster than its busy handler.
        self._writer: AbstractContextManager[Any] = (
            threading.RLock() if self.is_sqlite else nullcontext()
        )

    def _connect(self, url: str, *, durable: bool) -> sa.Engine:
        engine = sa.create_engine(
            url,
            pool_size=8,
            max_overflow=8,
            pool_use_lifo=True,
            pool_pre_ping=durable and not self.is_sqlite,
            hide_parameters=True,
            json_serializer=json.JSONEncoder(ensure_ascii=False).encode,
            json_deserializer=json.loads if durable else from_json,
            connect_args={"timeout": 30} if self.is_sqlite else {"connect_timeout": 5},
            **({} if durable else {"isolation_level": "AUTOCOMMIT", "pool_reset_on_return": None}),
        )

        @sa.event.listens_for(engine, "connect")
        def configure(connection: Any, _: object) -> None:
            if self.is_sqlite:
                connection.execute("PRAGMA journal_mode=WAL")
                connection.execute("PRAGMA foreign_keys=ON")
                connection.execute("PRAGMA secure_delete=ON")
                connection.execute(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
                if not durable:
                    connection.execute(f"PRAGMA cache_size=-{QUICK_CACHE_KB}")
            elif not durable:
                connection.execute("SET synchronous_commit=off")
                connection.commit()

        return engine

    def read(self) -> Session:
        return Session(self.engine, expire_on_commit=False)

    @contextmanager
    def write(self, lock: int | None) -> Iterator[Session]:
        """One transaction. Those that name the same lock, a workspace's id, take turns."""
        with self._writer, self.read() as session, session.begin():
            if self.is_sqlite:
                session.execute(sa.text("BEGIN IMMEDIATE"))
            elif lock is not None:
                session.execute(sa.select(sa.func.pg_advisory_xact_lock(LOCK_SPACE, lock)))
            yield session

    def quick_read(self) -> sa.Connection:
        """No ORM and no transaction."""
        return self._quick.connect()

    @contextmanager
    def quick_write(self) -> Iterator[sa.Connection]:
        """Survives a crash of this process, but does not wait for the disk."""
        with self._writer, self._quick.connect() as connection:
            yield connection

    def run(self, statement: Statement, /, **values: Any) -> list[Any]:
        """Quicker still, for a statement that is built once. A write needs `turn_to_write`."""
        return self._prepared.run(statement, values)

    def turn_to_write(self) -> AbstractContextManager[Any]:
        return self._writer

    def insert(self, table: Any) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that takes ON CONFLICT clauses."""
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def migrate(self, revision: str = "head") -> None:
        package = Path(__file__).parent
        # A wheel carries the migrations inside the package; a checkout keeps them beside it.
        folder = next(
            p / "migrations" for p in (package, package.parent) if (p / "migrations").is_dir()
        )
        config = Config()
        config.set_main_option("script_location", str(folder).replace("%", "%%"))
        with self.write(STORE_LOCK) as session:
            config.attributes["connection"] = session.connection()
            command.upgrade(config, revision)

    def close(self) -> None:
        self.engine.dispose()
        self._prepared.close()
