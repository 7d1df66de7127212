"""Small logs in the shapes that other programs write. Each holds TALK."""

import gzip
import json
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

from tests.features.record.test_importing import as_csv
from tests.support.service import chat

TALK = ["How long is the warranty?", "One year.", "And for batteries?", "Six months."]
EXCHANGES = [TALK[:2], TALK[2:]]
AT = ["2026-03-01T09:00:00.000Z", "2026-03-01T09:01:00.000Z"]


def as_jsonl(rows):
    return "\n".join(map(json.dumps, rows)).encode()


def as_table(rows, cell=str):
    return as_csv([list(rows[0]), *([cell(x) for x in row.values()] for row in rows)])


def zipped(**files):
    file = BytesIO()
    with ZipFile(file, "w", ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def dify_message(id, query, answer, rating=None, comment=None, conversation="c1", user="u42"):
    feedback = {"rating": rating, "content": comment, "from_end_user_id": user}
    return {
        "conversation_id": conversation,
        "message_id": id,
        "query": query,
        "answer": answer,
        "inputs": {},
        "retriever_resources": [],
        "feedback": [feedback | {"from_source": "user"}] if rating else [],
    }


def dify_feedback(id, query, answer, rating, user="u42"):
    return {
        "conversation_id": "c1",
        "message_id": id,
        "user_query": query,
        "ai_response": answer,
        "feedback_rating": "👍" if rating == "like" else "👎",
        "feedback_rating_raw": rating,
        "feedback_comment": "",
        "message_date": f"2026-03-01 09:0{id[1]}:00",
        "from_end_user_id": user,
    }


def traces(as_input):
    return [
        {"id": f"t{n}", "timestamp": AT[n], "createdAt": "2026-04-01T00:00:00.000Z"}
        | {"userId": "u42", "sessionId": "c1", "input": as_input(question), "output": answer}
        | {"user-feedback": [0] if n else None}
        for n, (question, answer) in enumerate(EXCHANGES)
    ][::-1]


def observations(has_roots):
    rows = []
    for n, (question, answer) in enumerate(EXCHANGES):
        steps = [
            ("SPAN", "chat", {"args": ["u42", question], "kwargs": {}}, answer),
            ("TOOL", "look_up", {"query": "warranty terms"}, "See page 4"),
            ("GENERATION", "model", chat(*TALK[: 2 * n + 1]), chat("", answer)[1]),
        ]
        rows += [
            {"id": f"o{n}{at}", "traceId": f"t{n}", "type": type, "name": name, "startTime": AT[n]}
            | {"parentObservationId": f"o{n}0" if at else None, "userId": "u42", "sessionId": "c1"}
            | {"input": input, "output": output}
            for at, (type, name, input, output) in enumerate(steps)
            if has_roots or at
        ]
    return rows[::-1]


def quoted(value):
    """Older versions of Langfuse write every cell as JSON."""
    return json.dumps("" if value is None else value)


def plain(value):
    return value if isinstance(value, str) else quoted(value).removeprefix('""')


def _node(n, parent, role, text):
    message = {
        "author": {"role": role},
        "content": {"parts": [text]},
        "create_time": 1772355600 + n,
    }
    return {"message": message, "parent": parent}


DIFY = [dify_message("m0", *TALK[:2]), dify_message("m1", *TALK[2:], "dislike")]
FEEDBACK = [
    dify_feedback("m1", *TALK[2:], "dislike", user=""),
    dify_feedback("m1", *TALK[2:], "dislike"),
    dify_feedback("m0", *TALK[:2], "like"),
]
SAID = list(zip(["human", "gpt"] * 2, TALK, strict=True))
SHAREGPT = {"id": "c1", "conversations": [{"from": who, "value": text} for who, text in SAID]}
CLAUDE = [{"sender": who.replace("gpt", "assistant"), "text": text} for who, text in SAID]
CLAUDE[1] |= {"text": "", "content": [{"type": "thinking"}, {"type": "text", "text": TALK[1]}]}
TREE = {f"n{n}": _node(n, f"n{n - 1}", *x.values()) for n, x in enumerate(chat(*TALK))}
TREE["edited"] = _node(9, "n0", "assistant", "An answer that was asked for again.")
# By name: the format, and the file.
EXPORTS = {
    "dify": ("Dify messages", gzip.compress(as_jsonl(DIFY))),
    "dify feedback": ("Dify feedback", as_table(FEEDBACK)),
    "dify feedback json": (
        "Dify feedback",
        json.dumps({"export_info": {"total_records": 3}, "feedback_data": FEEDBACK}, indent=2),
    ),
    "traces quoted": ("Langfuse traces", as_table(traces(lambda x: json.dumps([x])), quoted)),
    "traces csv": ("Langfuse traces", as_table(traces(lambda x: {"query": x}), plain)),
    "traces json": ("Langfuse traces", json.dumps(traces(lambda x: {"args": [x], "kwargs": {}}))),
    "traces jsonl": (
        "Langfuse traces",
        as_jsonl(traces(lambda x: {"args": [], "kwargs": {"q": x}})),
    ),
    "observations": ("Langfuse observations", as_table(observations(True), plain)),
    "generations": ("Langfuse observations", as_jsonl(observations(False))),
    "sharegpt": ("ShareGPT", zipped(**{"a/b.json": json.dumps([SHAREGPT]), "a/.DS_Store": ""})),
    "one object": ("ShareGPT", json.dumps(SHAREGPT, indent=2)),
    "claude": ("Claude", json.dumps([{"uuid": "c1", "chat_messages": CLAUDE}])),
    "open webui": ("Open WebUI", json.dumps([{"id": "c1", "chat": {"messages": chat(*TALK)}}])),
    "chatgpt": (
        "ChatGPT",
        zipped(
            **{
                "conversations.json": json.dumps(
                    [{"id": "c1", "title": "", "mapping": TREE, "current_node": "n3"}]
                ),
                "user.json": "{}",
            }
        ),
    ),
}
