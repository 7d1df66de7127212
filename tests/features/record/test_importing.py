import csv
import io
import json
import threading
from datetime import datetime

import openpyxl
import pytest
import sqlalchemy as sa

from app.kit.clock import now
from app.kit.jobs.models import Job
from tests.features.learning.hearing.conftest import NET, learns
from tests.support.provider import Held
from tests.support.service import chat, command, eventually

PATH, LEARNING = "/conversations/import", "/conversations/import/learning"
TALKS = {
    ("c1", "ann"): ["What was our revenue in May?", "120, in all.", f"no, {NET}", "Sorry."],
    ("c2", "bob"): ["退款要几天？我的电话是13800138000", "五天；\n最多七天。"],
}
MESSAGES = [
    [id, user, f"2026-03-0{day} 09:0{n}:00", x["role"], x["content"]]
    for day, ((id, user), texts) in enumerate(TALKS.items(), 1)
    for n, x in enumerate(chat(*texts))
]
HEADER = ["conversation_id", "user", "time", "role", "content"]


def as_csv(rows, encoding="utf-8", **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue().encode(encoding)


def as_xlsx(rows):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(file)
    return file.getvalue()


def jsonl(talks=TALKS):
    lines = (
        {
            "conversation_id": id,
            "user": user,
            "time": f"2026-03-0{day}T09:00:00Z",
            "messages": chat(*texts),
        }
        for day, ((id, user), texts) in enumerate(talks.items(), 1)
    )
    return "\n".join(map(json.dumps, lines))


def langfuse(as_input):
    """One exchange a row, the newest first."""
    rows = [
        [
            f"t{n}",
            MESSAGES[n][2].replace(" ", "T") + ".000Z",
            row[1],
            row[0],
            as_input(n),
            json.dumps(MESSAGES[n + 1][4]),
        ]
        for n, row in enumerate(MESSAGES)
        if row[3] == "user"
    ]
    return as_csv([["id", "timestamp", "userId", "sessionId", "input", "output"], *rows[::-1]])


def history_at(n):
    return [{"role": x[3], "content": x[4]} for x in MESSAGES[: n + 1] if x[0] == MESSAGES[n][0]]


CHINESE = [
    [*x[:2], x[2].replace("-0", "/"), {"user": "客户", "assistant": "客服"}[x[3]], x[4]]
    for x in MESSAGES
]
FILES = {
    "jsonl": (jsonl(), {}),
    "messages": (as_csv([HEADER, *MESSAGES]), {}),
    "interleaved": (
        as_csv([HEADER, *sorted(MESSAGES, key=lambda row: row[2][11:])], delimiter="\t"),
        {},
    ),
    "titled": (
        as_csv(
            [["March"], [], HEADER, MESSAGES[0], [""] * 5, *MESSAGES[1:]],
            "utf-8-sig",
            delimiter=";",
        ),
        {},
    ),
    "chinese": (
        as_csv([["会话", "用户", "时间", "角色", "内容"], *CHINESE], "gb18030"),
        {"encoding": "gb18030"},
    ),
    "xlsx": (
        as_xlsx([HEADER, *([*x[:2], datetime.fromisoformat(x[2]), *x[3:]] for x in MESSAGES)]),
        {},
    ),
    "named once": (
        as_csv([HEADER, *(x if x[2].endswith(":00:00") else ["", "", *x[2:]] for x in MESSAGES)]),
        {},
    ),
    "langfuse": (langfuse(lambda n: json.dumps({"query": MESSAGES[n][4]})), {}),
    "langfuse with history": (langfuse(lambda n: json.dumps({"messages": history_at(n)})), {}),
}


def send(client, content, **params):
    return client.ok("POST", PATH, content=content, params=params)


def said_in(client, **params):
    talks = [
        client.read(f"/conversations/{x['id']}")
        for x in client.read("/conversations", **params)["items"]
    ]
    return {
        x["conversation_id"]: [m["content"] for run in x["runs"] for m in run["messages"]]
        for x in talks
    }


@pytest.mark.parametrize("form", FILES)
def test_every_form_of_file_gives_the_same_conversations(admin, form):
    content, params = FILES[form]
    report = send(admin, content, **params)
    assert [report[name] for name in ("imported", "turns", "failed", "rows")] == [2, 3, 0, []]
    assert said_in(admin) == {
        "c1": TALKS["c1", "ann"],
        "c2": ["退款要几天？我的电话是[PHONE]", "五天；\n最多七天。"],
    }
    assert list(said_in(admin, q="退款", user="bob", until="2026-03-02")) == ["c2"]
    assert [send(admin, jsonl())[name] for name in ("imported", "duplicates")] == [0, 2]


@pytest.mark.database
def test_they_are_no_traffic_and_are_kept_from_the_day_of_their_import(service, admin, llm):
    send(admin, jsonl())
    total = admin.read("/insights", days=366)["total"]
    assert (
        total["handed_in"],
        total["without_lessons"]["runs"],
        admin.read("/reflections")["items"],
    ) == (0, 0, [])
    service.expire(admin, days=13)
    assert len(said_in(admin, q="revenue")) == 1 and (llm.readings, llm.chats) == ([], [])
    service.expire(admin, days=15)
    assert said_in(admin, q="revenue") == {} and send(admin, jsonl())["imported"] == 0


@pytest.mark.database
def test_a_longer_export_adds_its_new_turns_and_nothing_erased(admin):
    send(admin, jsonl())
    admin.ok("DELETE", "/users/bob")
    admin.ok("DELETE", f"/runs/{admin.read('/conversations/c1')['runs'][1]['run_id']}")
    longer = TALKS | {("c1", "ann"): [*TALKS["c1", "ann"], "And June?", "90."]}
    assert send(admin, jsonl(longer))["turns"] == 1
    assert said_in(admin) == {"c1": [*TALKS["c1", "ann"][:2], "And June?", "90."]}


def test_conversations_without_ids_or_with_one_id_stay_apart(admin):
    twice = "\n".join([json.dumps({"messages": chat("Hello", "Hi.")})] * 2)
    assert [send(admin, twice)["imported"] for _ in range(2)] == [2, 0]
    admin.ok("DELETE", f"/conversations/{admin.read('/conversations')['items'][0]['id']}")
    assert send(admin, twice)["imported"] == 0
    shared = jsonl({("1", "ann"): ["My tuba", "Oh."], ("1", "bob"): ["My harp", "Ah."]})
    [warning] = send(admin, shared)["warnings"]
    assert warning["line"] == 2 and "another user" in warning["message"]
    assert said_in(admin, user="bob") == {"1": ["My harp", "Ah."]}


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (["c1", "ann", "last Tuesday", "user", "Hi"], "no date"),
        (["c1", "ann", "", "Ann", "Hi"], "called Ann"),
    ],
)
def test_a_row_that_cannot_be_read_is_named_and_keeps_its_conversation_out(admin, row, cause):
    report = send(admin, as_csv([HEADER, row, *MESSAGES]))
    assert (report["imported"], report["failed"]) == (1, 5) and cause in report["rows"][0][
        "message"
    ]
    assert "since row 2" in report["rows"][1]["message"]


def test_a_file_that_cannot_be_used_is_refused_with_the_cause(admin):
    assert "gb18030" in admin.post(PATH, content=FILES["chinese"][0]).text
    assert "a, b" in admin.post(PATH, content="a,b\n1,2").text
    assert (
        "needs its conversation" in send(admin, "会话,role,content\n,user,Hi")["rows"][0]["message"]
    )
    admin.rules(keep_text="reflected")
    assert admin.post(PATH, content=jsonl()).status_code == 409


@pytest.mark.database
def test_learning_is_a_second_step_and_its_cost_is_told_first(service, admin, llm):
    learns(llm)
    told = send(admin, jsonl())["learning"]
    assert told == admin.read(LEARNING) and (told["to_read"], told["running"]) == (3, False)
    assert told["estimated_tokens"] > 0 and admin.send_json(LEARNING)["running"]
    [claim] = eventually(admin.queue)
    assert (claim["text"], claim["only_for"], claim["status"]) == (NET, None, "pending")
    eventually(lambda: not admin.read(LEARNING)["running"])
    found = admin.read("/insights")
    assert [(x["title"], x["status"]) for x in found["mistakes"]] == [(NET, "open")]
    assert (found["total"]["past_reading"]["calls"], found["total"]["reading"]["calls"]) == (3, 0)


def test_learning_waits_for_spare_budget_and_behind_live_work(start, remote_embeddings, llm):
    service = start(remote_embeddings, workers=1)
    operator, order = service.operator, []
    operator.rules(write_hints=False, daily_token_budget=0)
    send(operator, jsonl())
    operator.send_json(LEARNING)
    eventually(
        lambda: service.sql(sa.select(Job.id).where(Job.kind == "learn_past", Job.postponed > 0))
    )
    assert not operator.ok("DELETE", LEARNING)["running"] and llm.readings == []
    operator.rules(daily_token_budget=10**6)
    held = Held({"experiences": []}, threading.Event())
    llm.script(held, lambda asked: order.append("live") or {"experiences": []})

    def reader(said):
        if any(word in said["next_message"].lower() for word in ("revenue", "退款")):
            order.append("past")
        return {"corrects": False}

    llm.reader = reader
    operator.reflect(wait=False, run_id="a")
    eventually(lambda: llm.chats)
    operator.send_json(LEARNING)
    operator.reflect(wait=False, run_id="b")
    held.released.set()
    eventually(lambda: len(order) == 4)
    assert order == ["live", "past", "past", "past"]


def test_a_log_shows_the_first_questions_that_got_no_help(admin, llm):
    question = "Can I pay by invoice?"
    llm.reader = lambda said: {"corrects": False, "unanswered": "next_message"}
    day = now().date().isoformat()
    rows = [
        [name, name, f"{day} 00:00:0{n}", x["role"], x["content"]]
        for name in ("ann", "bob")
        for n, x in enumerate(chat(question, "I don't know."))
    ]
    send(admin, as_csv([HEADER, *rows]))
    admin.send_json(LEARNING)
    eventually(lambda: not admin.read(LEARNING)["running"])
    [entry] = admin.read("/insights")["questions_without_a_lesson"]
    assert entry["count"] == 2 and question in entry.values()


def test_the_commands_import_and_tell_the_cost(start, remote_embeddings, llm, tmp_path):
    learns(llm)
    operator = start(remote_embeddings).operator
    (tmp_path / "past.jsonl").write_text(jsonl())
    done = command(
        remote_embeddings,
        "import-conversations",
        tmp_path / "past.jsonl",
        "--app",
        "bi",
        "--trusted",
    )
    assert (
        done.returncode == 0 and "2 imported" in done.stdout and "about 2,700 tokens" in done.stdout
    )
    command(remote_embeddings, "learn", "--yes")
    [fact] = eventually(lambda: operator.lessons(kind="fact"))
    assert (fact["status"], fact["only_for"]) == ("active", "bi")
