"""Connections and transactions, alike on SQLite and PostgreSQL."""

import json
import sqlite3
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import cache
from queue import Full
from typing import Any, TypeVar, cast
from zlib import crc32

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.orm import Session

from app.kit.batching import Batcher
from app.kit.database.columns import Base
from app.kit.errors import Conflict
from app.kit.priority import without_rest

T = TypeVar("T")
# The lock for what belongs to no workspace. A workspace's lock is its id.
STORE_LOCK = 0
# These keep our advisory locks apart from those of other programs in the same database.
WRITE_LOCKS = 0x48534854
NAMED_LOCKS = WRITE_LOCKS + 1
# The first with RETURNING.
LEAST_SQLITE = (3, 35)
CONNECT_SECONDS = 5
GROUP_SIZE = 32
FORGET_SECONDS = 1
FORGET_AGAIN_SECONDS = 10
# PostgreSQL's codes and SQLite's, for a database that answers but takes no write.
_UNWRITABLE = {
    **dict.fromkeys(["53100", "SQLITE_FULL"], "The database's disk is full."),
    **dict.fromkeys(["25006", "SQLITE_READONLY"], "The database is read-only."),
    "SQLITE_IOERR": "The database's disk refuses to write. It may be full.",
}


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA secure_delete=ON")


def _busy() -> OperationalError:
    return OperationalError(None, None, TimeoutError("the write lock was not free in time"))


class Database:
    def __init__(self, url: str, seconds: float = 15) -> None:
        """`seconds` is the longest wait for a lock, or for PostgreSQL's answer."""
        self.is_sqlite = url.startswith("sqlite")
        if self.is_sqlite and sqlite3.sqlite_version_info < LEAST_SQLITE:
            raise Conflict(
                f"This Python has SQLite {sqlite3.sqlite_version}, and 3.35 or later is needed.",
                "Use a newer Python build, or set HINDSIGHT_DATABASE_URL to PostgreSQL.",
            )
        self.engine = sa.create_engine(
            url,
            pool_size=16,
            max_overflow=16,
            pool_timeout=CONNECT_SECONDS,
            pool_use_lifo=True,
            pool_pre_ping=not self.is_sqlite,
            hide_parameters=True,
            json_serializer=json.JSONEncoder(ensure_ascii=False).encode,
            connect_args={"timeout": seconds}
            if self.is_sqlite
            # PgBouncer hands each transaction another connection, which lacks what was prepared.
            else {"connect_timeout": CONNECT_SECONDS, "prepare_threshold": None},
        )
        if self.is_sqlite:
            sa.event.listen(self.engine, "connect", _configure_sqlite)
        else:
            # Its driver is slow to import.
            from app.kit.database import postgres

            postgres.limit_waits(self.engine, seconds)
        # Why a write could not be stored. The readiness probe clears it once one can.
        self.write_fault = ""
        self._seconds = seconds
        self._turns: dict[int, threading.RLock] = {STORE_LOCK: threading.RLock()}
        self._grouped: Batcher[Callable[[Session], Any], Any] = Batcher(self._write_all, GROUP_SIZE)
        self._unwritten: set[Future[Any]] = set()
        self._forgetting: threading.Timer | None = None

    def read(self) -> Session:
        return Session(self.engine, expire_on_commit=False)

    @contextmanager
    def write(self, lock: int | None, *, durable: bool = True) -> Iterator[Session]:
        """One transaction. Those that name the same lock take turns.

        A write that is not `durable` survives a crash of this process, but not a power cut.
        """
        # It may rely on a grouped write whose caller has stopped waiting.
        wait(self._unwritten.copy(), self._seconds)
        with self._transaction(lock, durable=durable) as session:
            yield session

    def write_grouped(self, work: Callable[[Session], T], seconds: float | None = None) -> T:
        """A write that is not durable, for a caller that must not wait long for SQLite's one writer.

        Those that wait share a transaction. After `seconds` it raises TimeoutError, and the write
        still follows, before any that begins later.
        """
        if not self.is_sqlite:
            with self._transaction(None, durable=False) as session:
                return work(session)
        try:
            if seconds is None:
                result = self._grouped.result(work)
            else:
                self._unwritten.add(future := self._grouped.submit(work))
                future.add_done_callback(self._unwritten.discard)
                result = future.result(seconds)
        except Full:
            raise _busy() from None
        if isinstance(result, Exception):
            raise result
        return cast(T, result)

    def _write_all(self, works: Sequence[Callable[[Session], Any]]) -> list[Any]:
        """Each one's result, or its error. If one fails, the others are written without it."""
        try:
            # Its callers may have answered already, so it waits for its turn however long.
            with self._turns[STORE_LOCK], self._transaction(None, durable=False) as session:
                return [work(session) for work in works]
        except Exception as error:
            return [error] if len(works) == 1 else [self._write_all([x])[0] for x in works]

    @contextmanager
    def _transaction(self, lock: int | None, *, durable: bool) -> Iterator[Session]:
        try:
            with without_rest(), self._turn(lock), self.read() as session, session.begin():
                begin(session.connection(), lock, durable=durable)
                yield session
        except DBAPIError as error:
            code = getattr(error.orig, "sqlstate", None) or getattr(
                error.orig, "sqlite_errorname", ""
            )
            if fault := _UNWRITABLE.get("_".join(str(code).split("_")[:2])):
                self.write_fault = fault
                raise OperationalError(None, None, OSError(fault)) from error
            raise

    @contextmanager
    def _turn(self, lock: int | None) -> Iterator[None]:
        """Writers queue here, where they hold no connection. SQLite takes one at a time."""
        if (lock := STORE_LOCK if self.is_sqlite else lock) is None:
            yield
            return
        turn = self._turns.setdefault(lock, threading.RLock())
        if not turn.acquire(timeout=self._seconds):
            raise _busy()
        try:
            yield
        finally:
            turn.release()

    @contextmanager
    def exclusive(self, name: str) -> Iterator[None]:
        """Let one replica at a time run the block. A store on SQLite has no replicas."""
        with self.read() as session:
            lock(session, name)
            yield

    def insert(self, model: type[Base]) -> sqlite.Insert | postgresql.Insert:
        """An INSERT that takes ON CONFLICT clauses."""
        return sqlite.insert(model) if self.is_sqlite else postgresql.insert(model)

    def forget_deleted(self) -> None:
        """SQLite zeroes what is deleted, but its log keeps the old pages until it is emptied."""
        if not self.is_sqlite:
            return
        with self._turn(None), self.engine.connect() as connection:
            connection.exec_driver_sql(f"PRAGMA busy_timeout={FORGET_SECONDS * 1000}")
            is_busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            connection.exec_driver_sql(f"PRAGMA busy_timeout={int(self._seconds * 1000)}")
        if self._forgetting:
            self._forgetting.cancel()
        if is_busy:
            # A long read, such as a backup, still needs those pages.
            self._forgetting = threading.Timer(FORGET_AGAIN_SECONDS, self.forget_deleted)
            self._forgetting.daemon = True
            self._forgetting.start()

    def close(self) -> None:
        if self._forgetting:
            self._forgetting.cancel()
        wait(self._unwritten.copy(), self._seconds)
        self.engine.dispose()


def insert_into(dialect: str, model: type[Base]) -> sqlite.Insert | postgresql.Insert:
    table = Base.metadata.tables[model.__tablename__]
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


@cache
def insert_if_new(dialect: str, model: type[Base]) -> sa.Insert:
    """Built once, which takes longer than running it."""
    return insert_into(dialect, model).on_conflict_do_nothing()


@cache
def upsert(dialect: str, model: type[Base], *replaced: str, added: Sequence[str] = ()) -> sa.Insert:
    """Where the row exists, it gets the `replaced` columns, and its `added` ones grow."""
    insert = insert_into(dialect, model)
    old, new = insert.table.c, insert.excluded
    values = {name: new[name] for name in replaced} | {x: old[x] + new[x] for x in added}
    return insert.on_conflict_do_update(index_elements=list(insert.table.primary_key), set_=values)


def lock(session: Session, name: str) -> None:
    """Hold the name until the transaction ends. SQLite's writers take turns as it is."""
    if session.get_bind().dialect.name != "sqlite":
        key = crc32(name.encode()) >> 1
        session.execute(sa.select(sa.func.pg_advisory_xact_lock(NAMED_LOCKS, key)))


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
