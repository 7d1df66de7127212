"""Reads what one row of a log holds of its conversation."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Self

from app.core.record.past import HUMAN_AGENT
from app.core.traces import formats, messages
from app.core.traces.trace import Role, Step, tool_step
from app.features.record.cells import Ratings, Speaker, Speakers, Times
from app.kit.errors import Invalid
from app.kit.inputs import Input, Name, Outcome, clean, fields_of, first_of, is_blank, structured
from app.kit.messages import say
from app.kit.tabular import Each
from app.kit.text import as_text, shorten

# The fields that a person may choose a column for, each with its other headers. The first three have
# more, since a file is not refused for lacking them: an old log would be dated today.
COLUMNS = {
    "conversation_id": "会话 sessionId conversation session thread_id chat_id 会话id 会话编号 对话id",
    "user": "用户 userId end_user customer_id 用户id",
    "time": "时间 timestamp created_at start_time date datetime 日期 创建时间",
    "input": "问题 question",
    "output": "回答 answer",
    "role": "角色",
    "content": "内容",
    "messages": "",
    "rating": "",
    "comment": "",
    "human_reply": "",
}
# Known exports have these too.
_OF_EXPORTS = ("turn_id", "span_trace", "span_parent", "span_type", "span_name")
FIELDS = COLUMNS | dict.fromkeys(_OF_EXPORTS, "")
HEADERS = (["input", "output"], ["role", "content"], ["messages"])
_TEXT_KEYS: dict[Role, tuple[str, ...]] = {
    "user": ("query", "question", "input", "message", "prompt", "text", "content"),
    "assistant": ("answer", "output", "response", "result", "text", "content"),
}
# So many of the first mean nothing else.
_SURE_KEYS = 3
Values = dict[str, Any]


class _Names(Input):
    conversation_id: Name | None = None
    user: Name | None = None
    turn_id: Name | None = None


@dataclass(frozen=True)
class Piece:
    """One message, one exchange or a list of messages."""

    line: int
    steps: Sequence[Step] = ()
    user: str | None = None
    at: datetime | None = None
    turn_id: str | None = None
    rating: Outcome = "unknown"
    comment: str = ""
    error: bool = False

    def to_json(self) -> dict[str, Any]:
        steps = [step.to_json() for step in self.steps]
        return vars(self) | {"at": self.at and self.at.isoformat(), "steps": steps}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        at = fields["at"] and datetime.fromisoformat(fields["at"])
        return replace(cls(**fields), at=at, steps=[Step(**x) for x in fields["steps"]])


def decoded(cell: Any) -> Any:
    """Langfuse may write a cell as JSON, a plain string too."""
    if isinstance(cell, str) and cell.startswith('"'):
        with suppress(ValueError):
            cell = clean(json.loads(cell))
    return None if cell == "null" else structured(cell)


def _last(cell: Any) -> Any:
    """Of a list of ratings, the one that stands."""
    value = decoded(cell)
    is_list = isinstance(value, list)
    return next((x for x in value[::-1] if not is_blank(x)), None) if is_list else value


def is_message(values: Values) -> bool:
    """Whether the row is one message, and not a whole exchange or conversation."""
    return _speaks(values) and not isinstance(values["role"], Each)


def _speaks(values: Values) -> bool:
    has_list = values.get("messages") and not isinstance(values.get("role"), Each)
    return "role" in values and not has_list and ("content" in values or "input" not in values)


def name_of(values: Values) -> str:
    return as_text(_last(values.get("conversation_id"))).strip()


def parts(values: Values) -> Iterator[Values]:
    """A row whose columns lie inside a list has a part for each item."""
    lead = values.get("role" if _speaks(values) else "input")
    if not isinstance(lead, Each):
        yield values
        return
    lists = {k: x for k, x in values.items() if isinstance(x, Each) and len(x) == len(lead)}
    for at in range(len(lead)):
        # What is said of the whole is said of its last part.
        whole = {} if at == len(lead) - 1 else {"rating": None, "comment": None}
        yield values | whole | {"messages": None} | {name: x[at] for name, x in lists.items()}


def _argument(call: dict[str, Any]) -> Any:
    """Langfuse's decorator logs a function's arguments. An id has no spaces, and a question has."""
    named, others = fields_of(call["kwargs"]), call["args"]
    given = [*(others if isinstance(others, list) else []), *named.values()]
    if len(given) > 1:
        given = [
            x for x in given if isinstance(x, list) or " " in (t := as_text(x)) or not t.isascii()
        ]
    known = first_of(named, "messages", *_TEXT_KEYS["user"])
    return known or (given[0] if len(given) == 1 else call)


def _side(cell: Any, role: Role, *, is_data: bool) -> list[Step]:
    """One side of an exchange, which may be text, messages or an app's own object."""
    value = decoded(cell)
    if isinstance(value, dict) and value.keys() == {"args", "kwargs"}:
        value = _argument(value)
    if isinstance(value, dict) and isinstance(choices := value.get("choices"), list):
        value = [x.get("message") for x in choices[:1] if isinstance(x, dict)]
    if isinstance(value, list | dict):
        with suppress(Invalid):
            steps = formats.read_steps(value)
            if any(step.role in ("user", "assistant") for step in steps):
                return [step for step in steps if step.role != "log"]
        inner = list(value.values()) if isinstance(value, dict) else value
        # In a plain cell, a `message` or a `result` beside other fields is part of what was said.
        is_plain = not is_data and isinstance(cell, str) and len(inner) > 1
        keys = _TEXT_KEYS[role][: _SURE_KEYS if is_plain else None]
        known = isinstance(value, dict) and first_of(value, *keys)
        if known or (is_data and len(inner) == 1 and isinstance(inner[0], str)):
            return _side(known or inner[0], role, is_data=is_data)
        if is_data and role == "user" and value:
            raise Invalid(
                "It holds data, in which no question was found.",
                "Choose the part of it that has the question.",
                field="input",
            )
        # A person may have pasted it.
        value = (value or None) if is_data else cell
    elif is_data and role == "user" and as_text(value).startswith(('{"', '[{"')):
        raise Invalid("It is JSON that is damaged or cut short.", "", field="input")
    return [Step(role, as_text(value))]


class NoQuestion(Invalid):
    """The rest of its conversation can do without the row."""


@dataclass(frozen=True)
class RowReader:
    times: Times
    ratings: Ratings
    speakers: Speakers
    # Each row is a turn, so one without a question continues no earlier answer.
    is_export: bool
    # The cells hold an app's arguments and results, so JSON in them is nobody's words.
    has_data: bool

    def note(self, values: Values) -> None:
        """Every row is noted before any is read."""
        for part in parts(values):
            self.times.note(_last(part.get("time")))
            self.ratings.note(_last(part.get("rating")))
            listed = decoded(part.get("messages"))
            for message in listed if isinstance(listed, list) else [part] * _speaks(part):
                self.speakers.note(fields_of(message).get("role"))

    def read(self, line: int, values: Values) -> Piece:
        """One of a row's parts. Raises Invalid, or pydantic's error. Its rating is read apart."""
        names = _Names.model_validate({x: _last(values.get(x)) for x in _Names.model_fields})
        if values.get("messages"):
            steps = self._messages(decoded(values["messages"]))
        elif _speaks(values):
            steps = self._message(values["role"], values.get("content"))
        else:
            steps = self._exchange(values)
        steps.append(Step(HUMAN_AGENT, as_text(values.get("human_reply"))))
        return Piece(
            line,
            [step for step in steps if step.text.strip() or step.tool],
            names.user,
            self.times.read(_last(values.get("time"))),
            names.turn_id,
            comment=as_text(_last(values.get("comment"))),
        )

    def rating_of(self, values: Values) -> Outcome:
        return self.ratings.read(_last(values.get("rating")))

    def _messages(self, given: Any) -> list[Step]:
        if not isinstance(given, list | dict):
            raise Invalid("It is no list of messages.", "Choose other columns.", field="messages")
        steps: list[Step] = []
        waiting: list[Any] = []

        def flush() -> list[Step]:
            read = formats.read_messages(waiting if isinstance(given, list) else given)
            waiting.clear()
            return [step for step in read if step.role != "log"]

        for message in given if isinstance(given, list) else ():
            fields = fields_of(message)
            who = self._who(fields["role"]) if "role" in fields else None
            if who == "human_agent":
                steps += flush() + self._message(fields["role"], fields.get("content"))
            elif who != "skip":
                waiting.append(fields | {"role": who} if who else message)
        return steps + flush()

    def _who(self, name: Any) -> Speaker:
        if (who := self.speakers.read(name)) is None:
            if is_blank(name):
                raise Invalid("It is missing or empty.", "Give it a value.", field="role")
            cause = say("Nobody here is called {name}.", name=shorten(as_text(name), 40))
            raise Invalid(cause, "Choose who that is.", field="role")
        return who

    def _message(self, name: Any, content: Any) -> list[Step]:
        if is_blank(content) or (who := self._who(name)) == "skip":
            return []
        if name == "function_call" and (call := fields_of(content)).get("name"):
            return [tool_step(call["name"], call.get("arguments"), None)]
        reader = messages.Reader()
        reader.read({"role": "assistant" if who == "human_agent" else who, "content": content})
        steps = reader.steps
        return [replace(x, role=HUMAN_AGENT) for x in steps] if who == "human_agent" else steps

    def _exchange(self, values: Values) -> list[Step]:
        for name in HEADERS[0]:
            if name not in values:
                raise NoQuestion("It is missing or empty.", "Give it a value.", field=name)
        given = values["input"]
        try:
            asked = _side(given, "user", is_data=self.has_data or not isinstance(given, str))
        except Invalid as error:
            raise NoQuestion(error.cause, error.remedy, field=error.field) from None
        answered = _side(values["output"], "assistant", is_data=self.has_data)
        # LangGraph gives the whole state again.
        if any(step.role == "user" for step in answered):
            return answered
        if self.is_export and not any(x.role == "user" and x.text.strip() for x in asked):
            raise NoQuestion("It is missing or empty.", "Give it a value.", field="input")
        has_tools = any(step.tool for step in asked)
        tools = [] if has_tools else [tool_step(*step) for step in values.get("steps", ())]
        return asked + tools + answered
