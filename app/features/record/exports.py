"""The logs of other programs, which need no choice of columns."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

from app.features.record.rows import decoded
from app.features.record.sorter import Sorter
from app.kit.inputs import fields_of, is_blank
from app.kit.messages import say
from app.kit.sheets import Row
from app.kit.tabular import Each, Export, Table
from app.kit.text import as_text

MAX_OBSERVATIONS = 5000
_SCORE = {"rating": "user-feedback"}

DIFY_FEEDBACK = Export(
    "Dify feedback",
    "user_query ai_response feedback_rating_raw",
    {
        "input": "user_query",
        "output": "ai_response",
        "turn_id": "message_id",
        "user": "from_end_user_id",
        "time": "message_date",
        "rating": "feedback_rating_raw",
        "comment": "feedback_comment",
    },
)
TRACES = Export("Langfuse traces", "id timestamp sessionId input output", _SCORE)
OBSERVATIONS = Export(
    "Langfuse observations",
    "traceId type startTime input output",
    {
        **_SCORE,
        "span_trace": "traceId",
        "time": "startTime",
        "span_parent": "parentObservationId",
        "span_type": "type",
        "span_name": "name",
    },
)
CHATGPT = Export(
    "ChatGPT",
    "title mapping",
    {"conversation_id": "id", "messages": "mapping", "span_parent": "current_node"},
)
CLAUDE = Export(
    "Claude",
    "uuid chat_messages",
    {
        "conversation_id": "uuid",
        "role": "chat_messages.sender",
        "content": "chat_messages.text",
        "messages": "chat_messages.content",
        "time": "chat_messages.created_at",
    },
)
EXPORTS = (
    Export(
        "Dify messages",
        "conversation_id message_id query answer feedback",
        {
            "input": "query",
            "output": "answer",
            "turn_id": "message_id",
            "user": "feedback.from_end_user_id",
            "rating": "feedback.rating",
            "comment": "feedback.content",
        },
    ),
    DIFY_FEEDBACK,
    OBSERVATIONS,
    TRACES,
    Export(
        "ShareGPT",
        "conversations.from conversations.value",
        {"conversation_id": "id", "role": "conversations.from", "content": "conversations.value"},
    ),
    CLAUDE,
    Export(
        "Open WebUI",
        "chat.messages",
        {
            "conversation_id": "id",
            "role": "chat.messages.role",
            "content": "chat.messages.content",
            "time": "chat.messages.timestamp",
            "rating": "chat.messages.annotation.rating",
            "comment": "chat.messages.annotation.comment",
        },
    ),
    CHATGPT,
    Export("OTLP", "resourceSpans", None),
)


def rows_of(table: Table) -> Iterable[Row]:
    if table.export is CHATGPT:
        return map(_shown_branch, table)
    if table.export is CLAUDE:
        return map(_with_parts, table)
    return _as_traces(table) if table.export is OBSERVATIONS else table


def _with_parts(row: Row) -> Row:
    """Claude's `text` may be empty or hold its thoughts. Newer exports have the parts as well."""
    texts, parts = row.values.get("content"), row.values.get("messages")
    if not (isinstance(texts, Each) and isinstance(parts, Each)):
        return replace(row, values=row.values | {"messages": None})
    content = Each(own or text for own, text in zip(parts, texts, strict=False))
    return replace(row, values=row.values | {"content": content, "messages": None})


def _shown_branch(row: Row) -> Row:
    """ChatGPT keeps a tree of edits, with its hidden prompts and its calls to tools."""
    nodes, branch = dict(fields_of(row.values.get("messages"))), []
    id = row.values.get("span_parent") or next(reversed(nodes), None)
    while node := fields_of(nodes.pop(as_text(id), None)):
        message, id = fields_of(node.get("message")), node.get("parent")
        role = fields_of(message.get("author")).get("role")
        parts = fields_of(message.get("content")).get("parts")
        text = "\n".join(x for x in parts if isinstance(x, str)) if isinstance(parts, list) else ""
        if text and role not in ("system", "tool") and message.get("recipient") in ("all", None):
            branch.append({"role": role, "content": text, "time": message.get("create_time")})
    lists = {name: Each(x[name] for x in branch[::-1]) for name in ("role", "content", "time")}
    return replace(row, values=row.values | lists)


def _as_traces(observations: Iterable[Row]) -> Iterator[Row]:
    """One row for each of Langfuse's traces. Its other observations are steps, and no questions."""
    with closing(Sorter()) as sorter:
        for row in observations:
            if row.error:
                yield row
            else:
                values = {name: decoded(x) for name, x in row.values.items()}
                sorter.add(as_text(values.get("span_trace")) or f"#{row.line}", [row.line, values])
        for _, _, entries in sorter.groups():
            rows = [Row(*entry) for entry in islice(entries, MAX_OBSERVATIONS)]
            yield _trace(sorted(rows, key=lambda row: as_text(row.values.get("time"))))


def _trace(rows: Sequence[Row]) -> Row:
    def of_type(*types: str) -> list[Row]:
        return [x for x in rows if x.values.get("span_type") in types and x.values.get("input")]

    roots = [x for x in rows if not x.values.get("span_parent")]
    whole = [x for x in of_type("SPAN", "AGENT", "CHAIN") if [x] == roots]
    # Without one root that has the exchange, the last call to a model has it.
    if not (candidates := whole or of_type("GENERATION")):
        return Row(rows[0].line, error=say("It is a step of the app's own, with no question."))
    main = candidates[-1]
    values: dict[str, Any] = dict(main.values)
    for name in ("conversation_id", "user", "rating"):
        given = (x.values.get(name) for x in (main, *rows))
        values[name] = next((x for x in given if not is_blank(x)), None)
    if not values.get("output"):
        values["output"] = next((x.values.get("output") for x in of_type("GENERATION")[::-1]), "")
    values["steps"] = [
        [x.values.get(name) for name in ("span_name", "input", "output")] for x in of_type("TOOL")
    ]
    return Row(main.line, values)
