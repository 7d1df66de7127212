"""Shows and reads times in the reader's zone, which their browser leaves in a cookie."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, tzinfo

from babel.dates import get_timezone
from fastapi import Request

from app.kit.errors import Invalid
from app.kit.messages import say

COOKIE = "hindsight_zone"


def zone_of(request: Request) -> tzinfo:
    with suppress(LookupError, ValueError, OSError):
        return get_timezone(request.cookies.get(COOKIE, "UTC"))
    return UTC


def on_day(typed: object, at: time, zone: tzinfo, field: str) -> datetime | None:
    """That time of the day that a date field holds. None if it is empty."""
    if not typed:
        return None
    with suppress(ValueError, OverflowError):
        return datetime.combine(date.fromisoformat(str(typed)), at, zone).astimezone(UTC)
    raise Invalid(
        "This value can't be used.",
        say("must be a date with the year first, such as 2030-12-31"),
        field=field,
    )
