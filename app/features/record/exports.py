"""The logs of other programs, which need no choice of columns."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

from app.features.record.rows import decoded
from app.features.record.sorter import Sorter
from app.kit.messages import say
from app.kit.sheets import Row
from app.kit.tabular import Export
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
    Export(
        "Langfuse traces",
        "id timestamp sessionId input output",
        _SCORE,
    ),
    Export(
        "ShareGPT",
        "conversations.from conversations.value",
        {"conversation_id": "id", "role": "conversations.from", "content": "conversations.value"},
    ),
    Export(
        "Claude",
        "uuid chat_messages",
        {
            "conversation_id": "uuid",
            "role": "chat_messages.sender",
            "content": "chat_messages.text",
            "time": "chat_messages.created_at",
        },
    ),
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
    Export("ChatGPT", "title mapping", None),
    Export("OTLP", "resourceSpans", None),
)


def as_traces(observations: Iterable[Row]) -> Iterator[Row]:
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
        values[name] = next(filter(None, (x.values.get(name) for x in (main, *rows))), None)
    if not values.get("output"):
        values["output"] = next((x.values.get("output") for x in of_type("GENERATION")[::-1]), "")
    values["steps"] = [
        [x.values.get(name) for name in ("span_name", "input", "output")] for x in of_type("TOOL")
    ]
    return Row(main.line, values)
