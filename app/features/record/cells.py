"""Reads a log's times, ratings and speakers. What one cell means may depend on its whole column."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from email.utils import parsedate_to_datetime
from typing import Any, Literal, cast

from pydantic import TypeAdapter

from app.core.traces.messages import role_named
from app.kit.errors import Invalid
from app.kit.inputs import AnyOutcome, Outcome
from app.kit.messages import say
from app.kit.text import as_text, fold, shorten

DateOrder = Literal["day_first", "month_first"]
Speaker = Literal["user", "assistant", "human_agent", "system", "tool", "skip"]

MAX_SPEAKERS, MAX_DATE_CHARS, MAX_STARS = 30, 60, 5
_DATE = re.compile(r"(\d{1,4})[-/.年] ?(\d\d?)[-/.月] ?(\d{1,4})日?(?!\d)[t ,_]*+(.*)")
_HALF_DAY = re.compile(r" ?(?:(?<![a-z])([ap])\.?m\b\.?|([上下])午) ?")
_CLOCK = re.compile(r"^(\d\d?)[:.-](\d\d)(?:[:.-](\d\d)(?!:\d\d$|\d))?")
_OFFSET = re.compile(r"(?: ?(?:gmt|utc)| |(?<=:\d\d))([+-])(\d\d?):?(\d\d)?(?!\d)")
_MOMENT, _OUTCOME = TypeAdapter(datetime), TypeAdapter[Outcome](AnyOutcome)
_THUMBS: dict[str, Outcome] = {"👍": "success", "up": "success", "👎": "failure", "down": "failure"}
# Beside a bot, these are people.
_STAFF = {"agent", "support", "客服"}
_SPEAKERS: dict[str, Speaker] = {
    "human_agent": "human_agent",
    "人工客服": "human_agent",
    # ShareGPT's.
    "chatgpt": "assistant",
    "function_call": "assistant",
}


def _text(cell: Any) -> str:
    """Langfuse puts a time in quotes."""
    return fold(as_text(cell)[: MAX_DATE_CHARS * 2]).strip('"').rstrip(".。:")


def _number(text: str) -> float | None:
    return float(text) if re.fullmatch(r"[+-]?\d+(?:\.\d+)?(?:e[+-]\d\d)?", text) else None


def _with_months_name(text: str) -> datetime:
    """As in a mail's header, or as JavaScript writes it. That parser drops a zone that it doesn't know."""
    text = re.sub(r"-([a-z]{3})-", r" \1 ", text)
    text, _, remark = text.partition(" (")
    text = _OFFSET.sub(lambda x: f" {x[1]}{x[2]:0>2}{x[3] or '00'}", text)
    moment = parsedate_to_datetime(text if ":" in text else f"{text} 00:00")
    is_dropped = moment.tzinfo is None and (remark or re.search(r":\d\d ?[a-z]|[a-z]$", text))
    # It would take China's CST for America's.
    if is_dropped or "cst" in text:
        raise ValueError(text)
    return moment


@dataclass
class Times:
    zone: tzinfo
    order: DateOrder | None
    # The first date with its year last that fits only that order, or else either.
    seen: dict[DateOrder | None, str] = field(default_factory=dict)

    def note(self, cell: Any) -> None:
        if (date := _DATE.fullmatch(_text(cell))) and len(date[1]) < 3:
            first, second = int(date[1]), int(date[2])
            order: DateOrder | None = None
            # 26/12/15 may have its year first.
            if len(date[3]) == 4 and (first > 12) != (second > 12):
                order = "day_first" if first > 12 else "month_first"
            self.seen.setdefault(order, as_text(cell)[:MAX_DATE_CHARS])

    def settle(self) -> Invalid | None:
        """After the whole column was noted. Gives what is left to choose."""
        orders = list(filter(None, self.seen))
        self.order = self.order or (orders[0] if len(orders) == 1 else None)
        if self.order or not self.seen:
            return None
        return Invalid(
            say(
                "The dates, such as {date}, don't tell whether the day or the month comes first.",
                date=next(iter(self.seen.values())),
            ),
            "Choose their order.",
            field="date_order",
        )

    def read(self, cell: Any) -> datetime | None:
        if not (text := _text(cell)) or text == "null":
            return None
        with suppress(ValueError, OverflowError):
            moment = self._moment(text)
            # A spreadsheet's day number, such as 46387, would be read as seconds since 1970.
            if 2000 < moment.year < 2999:
                return moment.replace(tzinfo=moment.tzinfo or self.zone).astimezone(UTC)
        raise Invalid(
            say("{value} is no date that can be read.", value=shorten(as_text(cell), 40)),
            "Write it as 2030-12-31 09:00, or choose no column for the time.",
            field="time",
        )

    def _moment(self, text: str) -> datetime:
        if re.fullmatch(r"20\d{6}(?:\d{6})?", text):
            return datetime.fromisoformat(f"{text[:8]}T{text[8:] or '00'}")
        if _number(text) is not None:
            return _MOMENT.validate_python(text)
        half = _HALF_DAY.search(text)
        text = _HALF_DAY.sub(" ", text).strip()
        if date := _DATE.fullmatch(text):
            time = _CLOCK.sub(lambda x: f"{x[1]:0>2}:{x[2]}:{x[3] or '00'}", date[4] or "0:00")
            time = time.replace(" ", "").upper()
            time = re.sub(r"(?:UTC|GMT)(?=[+-])", "", time).replace("UTC", "Z").replace("GMT", "Z")
            moment = datetime.fromisoformat(f"{self._day(*date.group(1, 2, 3))}T{time}")
        else:
            moment = _with_months_name(text)
        if half and moment.hour <= 12:
            return moment.replace(hour=moment.hour % 12 + 12 * ((half[1] or half[2]) in "p下"))
        return moment

    def _day(self, first: str, second: str, third: str) -> str:
        if len(first) == 4:
            return f"{first}-{second:0>2}-{third:0>2}"
        day, month = (first, second) if self.order == "day_first" else (second, first)
        return f"{'20' * (len(third) == 2)}{third}-{month:0>2}-{day:0>2}"


@dataclass
class Ratings:
    """1 is a like beside 0 or -1, and the worst of five stars."""

    highest: float = 0
    lowest: float = 1

    def note(self, cell: Any) -> None:
        if (number := _number(_text(cell))) is not None:
            self.highest, self.lowest = max(self.highest, number), min(self.lowest, number)

    def read(self, cell: Any) -> Outcome:
        text = _text(cell)
        if (number := _number(text)) is None:
            with suppress(ValueError):
                word = re.sub(r"^thumbs?[ _-]?", "", text) or "unknown"
                return _THUMBS.get(word) or _OUTCOME.validate_python(word)
        elif self.highest <= 1:
            middle = 0 if self.lowest < 0 else 0.5
            return "unknown" if number == middle else "success" if number > middle else "failure"
        elif self.highest <= MAX_STARS and number >= 0:
            return "success" if number >= 4 else "failure" if 1 <= number <= 2 else "unknown"
        raise Invalid(
            say("{value} is no rating that can be read.", value=shorten(as_text(cell), 40)),
            "Use like and dislike, 1 and 0, or 1 to 5 stars.",
            field="rating",
        )


def _by_name(name: str, others: Collection[str]) -> Speaker | None:
    if name in _SPEAKERS:
        return _SPEAKERS[name]
    if name in _STAFF and any(role_named(x) == "assistant" for x in {*others} - _STAFF):
        return "human_agent"
    return cast(Speaker | None, role_named(name))


@dataclass
class Speakers:
    chosen: dict[str, Speaker]
    # By each name in the file, who that is. None if nobody knows.
    found: dict[str, Speaker | None] = field(default_factory=dict)

    def note(self, cell: Any) -> None:
        if len(self.found) < MAX_SPEAKERS and (name := _text(cell)):
            self.found[name] = None

    def settle(self) -> None:
        self.chosen = {_text(name): who for name, who in self.chosen.items()}
        self.found = {x: self.chosen.get(x) or _by_name(x, self.found) for x in self.found}

    def read(self, cell: Any) -> Speaker | None:
        name = _text(cell)
        return self.found.get(name) or self.chosen.get(name) or _by_name(name, ())
