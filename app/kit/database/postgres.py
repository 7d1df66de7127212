"""A time limit on PostgreSQL's answers. The server's own time-outs are no use when it is frozen."""

from typing import Any

import psycopg
import sqlalchemy as sa


class _Connection(psycopg.Connection[Any]):
    seconds: float | None = None

    def wait(self, *arguments: Any, **options: Any) -> Any:
        options.setdefault("timeout", self.seconds)
        try:
            return super().wait(*arguments, **options)
        except psycopg.errors._WaitTimeout:
            # The answer may still come, so the connection is of no more use.
            self.pgconn.finish()
            raise psycopg.OperationalError("PostgreSQL did not answer in time.") from None


def limit_waits(engine: sa.Engine, seconds: float) -> None:
    @sa.event.listens_for(engine, "do_connect")
    def connect(_dialect: object, _record: object, arguments: Any, options: Any) -> _Connection:
        connection = _Connection.connect(*arguments, **options)
        connection.seconds = seconds
        return connection
