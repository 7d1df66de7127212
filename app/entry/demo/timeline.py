"""Gives each scene its time in the last two weeks, and moves what was stored to those times."""

from bisect import bisect_right
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from app.core.runs import gateway_usage
from app.core.runs.gateway_usage import GatewayUsage, Row
from app.core.runs.models import Call
from app.core.workspaces.models import App
from app.kit.clock import now
from app.kit.database.columns import Base, UtcDateTime
from app.kit.database.engine import Database
from app.kit.jobs.models import Job, Timer
from app.kit.text import draw

OPENS_AT, OPEN_FOR = 9, timedelta(hours=10)
# Today's scenes end just now. They begin after yesterday's, even at midnight.
TODAY = timedelta(hours=3)
_USAGE = Base.metadata.tables[GatewayUsage.__tablename__]


def scene_time(days_ago: int, number: int, count: int) -> datetime:
    """In this machine's time zone, which is the visitor's."""
    share = (number + 0.8 * draw(days_ago, number)) / count
    if not days_ago:
        return now() - TODAY * (1 - share)
    day = now().astimezone() - timedelta(days=days_ago)
    return day.replace(hour=OPENS_AT, minute=0) + OPEN_FOR * share


@dataclass
class Timeline:
    # When each step was really taken, and when the story has it.
    _marks: list[tuple[datetime, datetime]] = field(default_factory=list)
    _usage: list[Row] = field(default_factory=list)

    def pretend(self, at: datetime) -> None:
        """What is stored from now on happened then."""
        self._marks.append((now(), at))

    def take_usage(self, db: Database) -> None:
        """The gateway has counted the latest calls for today."""
        day = {"day": str(self._in_story(now()).astimezone(UTC).date())}
        with db.write(None) as session:
            taken = session.execute(sa.delete(_USAGE).returning(_USAGE))
            self._usage += [dict(row) | day for row in taken.mappings()]

    def _in_story(self, real: datetime) -> datetime:
        latest = max(bisect_right(self._marks, real, key=lambda mark: mark[0]) - 1, 0)
        taken, told = self._marks[latest]
        return told + (real - taken)

    def rewrite(self, db: Database) -> None:
        """Every date of every table, so that no two pages disagree. The queue keeps the real time."""
        tables = set(Base.metadata.tables.values()) - {Job.__table__, Timer.__table__}
        dates = (x for table in tables for x in table.columns if isinstance(x.type, UtcDateTime))
        with db.write(None) as session:
            for column in dates:
                stored = session.scalars(sa.select(column).where(column.is_not(None)).distinct())
                if moves := [{"real": real, "told": self._in_story(real)} for real in stored]:
                    update = sa.update(column.table).where(column == sa.bindparam("real"))
                    session.connection().execute(
                        update.values({column: sa.bindparam("told")}), moves
                    )
            # A key notes its use once a minute, and the whole story is played in less.
            last_call = sa.select(sa.func.max(Call.created_at)).where(Call.app == App.name)
            session.execute(sa.update(App).values(last_used_at=last_call.scalar_subquery()))
            gateway_usage.save(session, self._usage)
