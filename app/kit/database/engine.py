"""Connections and transactions, alike on SQLite and PostgreSQL."""

import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from zlib import crc32

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import Session

from app.kit.database.columns import Base

# The lock for what belongs to no workspace. A workspace's lock is its id.
STORE_LOCK = 0
# These keep our advisory locks apart from those of other programs in the same database.
WRITE_LOCKS = 0x48534854
NAMED_LOCKS = WRITE_LOCKS + 1


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA secure_delete=ON")


class Database:
    def __init__(self, url: str) -> None:
        self.is_sqlite = url.startswith("sqlite")
        self.engine = sa.create_engine(
            url,
            pool_size=16,
            max_overflow=16,
            pool_use_lifo=True,
            pool_pre_ping=not self.is_sqlite,
            hide_parameters=True,
            json_serializer=json.JSONEncoder(ensure_ascii=False).encode,
            connect_args={"timeout": 30} if self.is_sqlite else {"connect_timeout": 5},
        )
        self._one_writer: AbstractContextManager[object] = nullcontext()
        if self.is_sqlite:
            sa.event.listen(self.engine, "connect", _configure_sqlite)
            # Queueing here is fairer and faster than SQLite's busy handler.
            self._one_writer = threading.RLock()

    def read(self) -> Session:
        return Session(self.engine, expire_on_commit=False)

    @contextmanager
    def write(self, lock: int | None, *, durable: bool = True) -> Iterator[Session]:
        """One transaction. Those that name the same lock take turns.

        A write that is not `durable` survives a crash of this process, but not a power cut.
        """
        with self._one_writer, self.read() as session, session.begin():
            begin(session.connection(), lock, durable=durable)
            yield session

    @contextmanager
    def exclusive(self, name: str) -> Iterator[None]:
        """Let one replica at a time run the block. A store on SQLite has no replicas."""
        with self.read() as session:
            if not self.is_sqlite:
                key = crc32(name.encode()) >> 1
                session.execute(sa.select(sa.func.pg_advisory_xact_lock(NAMED_LOCKS, key)))
            yield

    def insert(self, model: type[Base]) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that takes ON CONFLICT clauses."""
        return sqlite.insert(model) if self.is_sqlite else postgresql.insert(model)

    def forget_deleted(self) -> None:
        """SQLite zeroes what is deleted, but its log keeps the old pages until it is emptied."""
        if self.is_sqlite:
            with self._one_writer, self.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self.engine.dispose()


def begin(connection: sa.Connection, lock: int | None, *, durable: bool = True) -> None:
    """Start a write transaction, and wait for its lock."""
    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        return
    if not durable:
        connection.exec_driver_sql("SET LOCAL synchronous_commit=off")
    if lock is not None:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(WRITE_LOCKS, lock)))
