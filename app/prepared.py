"""Statements that stand before every answer, compiled once and run on the driver.

For one small query, SQLAlchemy's own work takes longer than the database's.
"""

from collections import deque, namedtuple
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import sqlalchemy as sa

Statement = sa.Select[Any] | sa.Insert


class _Compiled:
    def __init__(self, statement: Statement, dialect: sa.Dialect) -> None:
        compiled = statement.compile(dialect=dialect)
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        self.sql = compiled.string
        self.columns = statement.exported_columns
        self._dialect = dialect
        self._order = compiled.positiontup
        self._constants = {name: bind.value for name, bind in binds.items() if not bind.required}
        self._encoders = {
            name: encode
            for name, bind in binds.items()
            if (encode := bind.type.dialect_impl(dialect).bind_processor(dialect))
        }
        self._row: Any = namedtuple("Row", map(str, self.columns.keys()))  # type: ignore[misc]
        self._decoders: list[tuple[int, Callable[[Any], Any]]] | None = None

    def encode(self, values: Mapping[str, Any]) -> Any:
        named = {**self._constants, **values}
        for name, encode in self._encoders.items():
            named[name] = encode(named[name])
        return named if self._order is None else [named[name] for name in self._order]

    def decode(self, cursor: Any) -> list[Any]:
        if self._decoders is None:
            self._decoders = self._decoders_for([code for _, code, *_ in cursor.description])
        rows = list(map(list, cursor.fetchall()))
        for row in rows:
            for i, decode in self._decoders:
                row[i] = decode(row[i])
        return list(map(self._row._make, rows))

    def _decoders_for(self, codes: Sequence[Any]) -> list[tuple[int, Callable[[Any], Any]]]:
        dialect = self._dialect
        return [
            (i, decode)
            for i, (column, code) in enumerate(zip(self.columns, codes, strict=True))
            if (decode := column.type.dialect_impl(dialect).result_processor(dialect, code))
        ]


class Prepared:
    """`engine` must commit each statement by itself."""

    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._compiled: dict[Statement, _Compiled] = {}
        # Even the pool is slow by this measure, so one connection stays out of it.
        self._spare: deque[sa.PoolProxiedConnection] = deque()

    def run(self, statement: Statement, values: Mapping[str, Any]) -> list[Any]:
        """The rows, as named tuples. Columns' defaults are not applied."""
        try:
            return self._run(statement, values)
        except sa.exc.DBAPIError as error:
            # The server may have restarted since the connection was last used.
            if error.connection_invalidated and statement.is_select:
                return self._run(statement, values)
            raise

    def _run(self, statement: Statement, values: Mapping[str, Any]) -> list[Any]:
        dialect = self._engine.dialect
        if (compiled := self._compiled.get(statement)) is None:
            compiled = self._compiled[statement] = _Compiled(statement, dialect)
        connection = None
        try:
            connection = self._take()
            cursor = connection.cursor()
            cursor.execute(compiled.sql, compiled.encode(values))
            return compiled.decode(cursor) if compiled.columns else []
        except dialect.loaded_dbapi.Error as error:
            is_dead = bool(connection and dialect.is_disconnect(error, connection, None))
            if connection and is_dead:
                connection.invalidate()
                connection = None
                # The others are then likely to be dead too.
                self.close()
            raise sa.exc.DBAPIError.instance(
                compiled.sql,
                None,
                error,
                dialect.loaded_dbapi.Error,
                connection_invalidated=is_dead,
                dialect=dialect,
            ) from error
        finally:
            if connection and self._spare:
                connection.close()
            elif connection:
                self._spare.append(connection)

    def _take(self) -> sa.PoolProxiedConnection:
        try:
            return self._spare.pop()
        except IndexError:
            return self._engine.raw_connection()

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._spare.pop().close()
        self._engine.dispose()
