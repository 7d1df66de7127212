"""Reads the rows of a log, and sorts them by conversation."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby
from typing import Any

from app.core.traces import formats
from app.core.traces.messages import role_named
from app.core.traces.trace import Role, Step
from app.kit.errors import Invalid
from app.kit.inputs import Beginning, Input, Name, clean, first_of, structured
from app.kit.messages import say
from app.kit.text import as_text, shorten

# Each field, with the other headers that people and Langfuse give it.
COLUMNS = {
    "conversation_id": "conversation session session_id thread_id chat_id 会话 会话id 会话编号 对话id",
    "user": "user_id end_user customer_id 用户 用户id",
    "time": "timestamp created_at start_time date datetime 时间 日期 创建时间",
    "messages": "消息列表",
    "role": "speaker sender from author 角色 发送方 说话人",
    "content": "message text 内容 消息 消息内容",
    "input": "question query prompt user_message 问题 提问 用户问题 输入",
    "output": "answer response reply assistant completion 回答 答案 回复 输出",
}
HEADERS = (["role", "content"], ["input", "output"], ["user", "output"], ["messages"])
_TEXT_KEYS: dict[Role, tuple[str, ...]] = {
    "user": ("query", "question", "input", "message", "prompt", "text", "content"),
    "assistant": ("answer", "output", "response", "result", "text", "content"),
}


class About(Input):
    conversation_id: Name | None = None
    user: Name | None = None
    time: Beginning | None = None


def _decoded(cell: Any) -> Any:
    """Langfuse writes a cell as JSON, a plain string too."""
    if isinstance(cell, str) and cell.startswith('"'):
        with suppress(ValueError):
            cell = clean(json.loads(cell))
    return None if cell == "null" else structured(cell)


def _side(cell: Any, role: Role) -> list[Step]:
    """One side of an exchange, which may be text, messages or an app's own object."""
    value = _decoded(cell)
    if isinstance(value, list | dict):
        if isinstance(value, dict) and isinstance(choices := value.get("choices"), list):
            value = [x.get("message") for x in choices[:1] if isinstance(x, dict)]
        with suppress(Invalid):
            steps = formats.read_steps(value)
            if any(step.role in ("user", "assistant") for step in steps):
                return steps
        value = (isinstance(value, dict) and first_of(value, *_TEXT_KEYS[role])) or value
    return [Step(role, as_text(value))]


def is_message(values: dict[str, Any]) -> bool:
    return "role" in values and not values.get("messages")


def read(values: dict[str, Any]) -> tuple[About, list[Step]]:
    """Raises Invalid, or pydantic's error."""
    if "output" in values and "input" not in values and not is_message(values):
        # The columns are "user" and "assistant".
        values = values | {"input": values.get("user"), "user": None}
    about = About.model_validate(values)
    if values.get("messages"):
        steps = formats.read_messages(_decoded(values["messages"]))
    elif is_message(values):
        if (role := role_named(as_text(values["role"]))) is None:
            cause = say("Nobody here is called {name}.", name=shorten(as_text(values["role"]), 40))
            raise Invalid(cause, "Use user, assistant, system or tool.", field="role")
        steps = formats.read_steps([{"role": role, "content": values.get("content")}])
    else:
        asked, answered = (
            _side(values.get("input"), "user"),
            _side(values.get("output"), "assistant"),
        )
        # LangGraph gives the whole state again.
        steps = answered if any(step.role == "user" for step in answered) else asked + answered
    return about, [
        step for step in steps if step.role != "log" and (step.text.strip() or step.tool)
    ]


@dataclass(frozen=True)
class Piece:
    """What one row holds of its conversation."""

    line: int
    user: str | None
    at: datetime | None
    steps: Sequence[Step]
    error: bool = False


class Sorter:
    def __init__(self) -> None:
        # SQLite keeps a database without a name in a temporary file. A stream goes on in any thread.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE pieces (name, piece)")
        self._db.execute("CREATE INDEX by_name ON pieces (name)")

    def count(self, prefix: str) -> int:
        """How many rows have a name that begins so."""
        query = "SELECT count(*) FROM pieces WHERE name >= ? AND name < ?"
        return int(self._db.execute(query, (prefix, f"{prefix}~")).fetchone()[0])

    def add(self, name: str, piece: Piece) -> None:
        fields = vars(piece) | {
            "at": piece.at and piece.at.isoformat(),
            "steps": [x.to_json() for x in piece.steps],
        }
        self._db.execute("INSERT INTO pieces VALUES (?, ?)", (name, json.dumps(fields)))

    def conversations(self) -> Iterator[tuple[str, list[Piece]]]:
        """In the order of their first rows, and each one's rows in the file's."""
        firsts = "SELECT name, min(rowid) AS first FROM pieces GROUP BY name"
        query = f"SELECT name, piece FROM ({firsts}) JOIN pieces USING (name) ORDER BY first, pieces.rowid"
        for name, rows in groupby(self._db.execute(query), key=lambda row: row[0]):
            yield name, [_piece(json.loads(row[1])) for row in rows]

    def close(self) -> None:
        self._db.close()


def _piece(fields: dict[str, Any]) -> Piece:
    at, steps = (
        fields["at"] and datetime.fromisoformat(fields["at"]),
        [Step(**x) for x in fields["steps"]],
    )
    return replace(Piece(**fields), at=at, steps=steps)
