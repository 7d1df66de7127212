"""Notices a clock that has leapt ahead, which would age every lesson at once.

A leap looks just like a long stop, so the new time is believed once it has held for a day.
"""

from datetime import datetime, timedelta

import sqlalchemy as sa
from sqlalchemy.orm import Session

from app.kit.clock import now
from app.kit.jobs.models import Timer

LEAP = timedelta(days=7)
BELIEVED_AFTER = timedelta(days=1)
CLOCK_LEAPT = (
    "The clock is over a week past this store's last activity, so decay and expiry wait a day. "
    "Check the machine's date."
)
_BELIEVED, _DOUBTED_SINCE = "clock", "clock_leap"


def _before_leap(session: Session, at: datetime) -> datetime | None:
    last = session.scalar(sa.select(Timer.due_at).filter_by(kind=_BELIEVED))
    return last if last and at - last > LEAP else None


def has_leapt(session: Session) -> bool:
    return _before_leap(session, now()) is not None


def believed_time(session: Session) -> datetime:
    return _before_leap(session, now()) or now()


def believe(session: Session, at: datetime) -> bool:
    """Note the time, unless it is in doubt. Call it under the store's lock."""
    doubted = session.get(Timer, _DOUBTED_SINCE)
    if _before_leap(session, at):
        if doubted is None or abs(at - doubted.due_at) > LEAP:
            doubted = session.merge(Timer(kind=_DOUBTED_SINCE, due_at=at))
        if at - doubted.due_at < BELIEVED_AFTER:
            return False
    if doubted:
        session.delete(doubted)
    session.merge(Timer(kind=_BELIEVED, due_at=at))
    return True
