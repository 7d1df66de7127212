"""Logs are read as they come, or with a choice of columns, and a mistaken import is taken back."""

import gzip
import json
from io import BytesIO

import pytest

from app.features.record import logs
from app.features.record.imports import ConversationReport, ImportOptions
from app.kit import packing
from app.kit.errors import TooLarge
from tests.features.learning.hearing.conftest import NET, learns
from tests.features.record.logs import (
    EXPORTS,
    TALK,
    as_jsonl,
    as_table,
    dify_feedback,
    dify_message,
    observations,
    traces,
    zipped,
)
from tests.features.record.test_importing import LEARNING, PATH, as_csv, jsonl, said_in, send
from tests.features.transfer.test_import_report import workbook
from tests.support.service import chat, command, eventually


def preview(client, content, **params):
    return send(client, content, dry_run=True, **params)["preview"]


def runs_of(client):
    [one] = client.read("/conversations")["items"]
    return client.read(f"/conversations/{one['id']}")["runs"]


def learn(client):
    client.send_json(LEARNING)

    def ended():
        state = client.read(LEARNING)
        return not (state["running"] or state["found"]["reflecting"]) and state["found"]

    return eventually(ended)


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_needs_no_choices(admin, name):
    format, content = EXPORTS[name]
    shown = preview(admin, content)
    assert (shown["format"], shown["problem"], shown["count"]) == (format, None, 1)
    assert said_in(admin) == {}
    report = send(admin, content)
    assert (report["imported"], report["rows"]) == (1, [])
    runs = runs_of(admin)
    assert [x["content"] for run in runs for x in run["messages"] if x["role"] != "tool"] == TALK
    if name.startswith(("dify", "traces")):
        assert runs[1]["outcome"] == "failure"
    if format.startswith(("Dify", "Langfuse")):
        assert list(said_in(admin, user="u42")) == ["c1"]
    if format.startswith(("Dify feedback", "Langfuse")):
        assert runs[0]["created_at"] == "2026-03-01T09:00:00Z"


def test_difys_feedback_rates_the_turns_of_its_message_log(admin):
    answer = "It depends. " * 60
    send(admin, as_jsonl([dify_message("m0", TALK[0], answer)]))
    rated = as_table([dify_feedback("m0", TALK[0], f"{answer[:500]}...", "dislike")])
    report = send(admin, rated)
    assert (report["turns"], report["ratings"]) == (0, 1) and "ratings" not in send(admin, rated)
    assert [run["outcome"] for run in runs_of(admin)] == ["failure"]


def test_a_session_called_zero_holds_its_observations_together(admin):
    send(admin, as_jsonl([x | {"sessionId": 0} for x in observations(False)]))
    assert list(said_in(admin)) == ["0"]


def test_sharegpts_call_and_its_result_are_one_step(admin):
    call = json.dumps({"name": "get_terms", "arguments": {"id": 7}})
    said = [("human", TALK[0]), ("function_call", call), ("observation", "12"), ("gpt", TALK[1])]
    send(admin, json.dumps([{"conversations": [{"from": a, "value": b} for a, b in said]}]))
    [[_, step, _]] = [run["messages"] for run in runs_of(admin)]
    assert (step["tool"], step["content"]) == ("get_terms", "12")


def test_unknown_columns_are_listed_and_can_be_chosen(admin):
    header = ["session_id", "user_message", "assistant_response", "type"]
    content = as_csv(
        [["Our log"], header, ["s1", *TALK[:2], "chat"], ["s1", *TALK[2:], "messages"]]
    )
    shown = preview(admin, content)
    assert (shown["available_columns"], shown["columns"]) == (
        header,
        {"conversation_id": header[0]},
    )
    assert (
        "Choose which" in shown["problem"] and header[1] in admin.post(PATH, content=content).text
    )
    columns = json.dumps({"input": header[1], "output": header[2]})
    [first] = preview(admin, content, columns=columns)["conversations"]
    assert [x["content"] for x in first["messages"]] == TALK
    send(admin, content, columns=columns)
    assert said_in(admin) == {"s1": TALK}


@pytest.mark.parametrize(
    ("content", "columns", "options"),
    [
        (as_csv([["user", "bot"], TALK[:2]]), {"input": "user", "output": "bot"}, {}),
        (as_csv([TALK[:2]]), {"input": "1", "output": "2"}, {"header": False}),
        (as_csv([["role", "content"], ["user", TALK[0]], ["bot", TALK[1]]]), {}, {}),
        (
            workbook(a=[["input", "output"], ["x", "y"]], b=[["input", "output"], TALK[:2]]),
            {},
            {"sheet": "b"},
        ),
        (
            json.dumps([{"turns": [{"by": 0, "text": TALK[0]}, {"by": 1, "text": TALK[1]}]}] * 2),
            {"role": "turns.by", "content": "turns.text"},
            {"roles": '{"0": "user", "1": "assistant"}'},
        ),
    ],
    ids=["user is the question", "no header", "no conversation", "sheet", "inside JSON"],
)
def test_other_shapes_are_a_matter_of_choice(admin, content, columns, options):
    first = preview(admin, content, columns=json.dumps(columns), **options)["conversations"][0]
    assert ([x["content"] for x in first["messages"]], first["user"]) == (TALK[:2], None)


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"columns": '{"input": "nope"}'}, "no column nope"),
        ({"columns": '{"nope": "input"}'}, "No field is called nope"),
        ({"columns": "[1]"}, "JSON object"),
        ({"roles": '{"Ann": "boss"}'}, "roles"),
        ({"timezone": "../Mars"}, "no such time zone"),
    ],
)
def test_a_wrong_choice_is_refused(admin, params, cause):
    reply = admin.post(PATH, content=as_csv([["input", "output"], TALK[:2]]), params=params)
    assert reply.status_code == 422 and cause in reply.text


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"%PDF-1.7", "PDF"),
        (gzip.compress(b"PAR1"), "Parquet"),
        (zipped(**{"word/document.xml": "", "b": ""}), "Word"),
        (zipped(a="", b=""), "holds 2 files"),
        (gzip.compress(jsonl().encode())[:-20], "damaged"),
        (b'{"resourceSpans": [{"scopeSpans": []}]}', "OTLP"),
        (b'[\n{"input": "a", "output": "b"},\n{"input": }\n]', "line 3"),
    ],
    ids=range(7),
)
def test_a_file_that_is_not_read_is_named(admin, content, cause):
    assert cause in admin.post(PATH, content=content).json()["detail"] and said_in(admin) == {}


@pytest.mark.parametrize("pack", [gzip.compress, lambda content: zipped(a=content)])
def test_what_is_unpacked_is_bounded(monkeypatch, pack):
    monkeypatch.setattr(packing, "MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(TooLarge):
        packing.unpacked(BytesIO(pack(b" " * 2**22)))


def test_a_row_without_a_question_fails(admin):
    report = send(admin, '{"sessionId": "s1", "userId": "u42", "output": "One year"}')
    assert (report["imported"], report["failed"]) == (0, 1)
    data = {"input": {"plan": "gold", "region": "eu"}, "output": "One year"}
    assert "no question" in send(admin, json.dumps(data))["rows"][0]["message"]


def test_json_is_a_question_where_a_person_pasted_it_and_none_where_langfuse_cut_it(admin):
    pasted = '{"plan": "gold", "region": "eu"}'
    send(admin, as_jsonl([dify_message("m", pasted, "Fine.")]))
    assert said_in(admin) == {"c1": [pasted, "Fine."]}
    assert send(admin, as_table(traces(lambda x: pasted[:20])))["failed"] == 2


def test_an_unknown_speaker_in_a_list_is_asked_about(admin):
    content = json.dumps({"messages": [{"role": "Ann", "content": "Hi"}, *chat(*TALK)]})
    assert preview(admin, content)["roles"]["ann"] is None
    assert "called Ann" in send(admin, content)["rows"][0]["message"]
    assert send(admin, content, roles='{"Ann": "skip"}')["turns"] == 2


def test_an_empty_message_is_skipped_and_its_column_named(admin):
    rows = [["c", *x] for x in (["user", TALK[0]], ["assistant", ""], ["assistant", TALK[1]])]
    report = send(admin, as_csv([["会话", "角色", "内容"], *rows]))
    [warning] = report["warnings"]
    assert (
        said_in(admin) == {"c": TALK[:2]} and warning["line"] == 3 and "内容" in warning["message"]
    )


def test_times_are_read_in_the_chosen_zone_and_order(admin):
    def file(*times):
        return as_csv([["time", "input", "output"], *([x, "Hi", "Hello"] for x in times)])

    def read(*times, **params):
        return [x["time"] for x in preview(admin, file(*times), **params)["conversations"]]

    assert read("2026/12/3 9:00", timezone="Asia/Shanghai") == ["2026-12-03T01:00:00Z"]
    assert read("12/3/2026", "12/15/2026") == ["2026-12-03T00:00:00Z", "2026-12-15T00:00:00Z"]
    assert read("12/3/2026", date_order="day_first") == ["2026-03-12T00:00:00Z"]
    assert admin.post(PATH, content=file("12/3/2026")).json()["field"] == "date_order"


def test_too_many_rows_under_one_id_are_refused_before_they_are_put_together(monkeypatch):
    monkeypatch.setattr(logs, "_said", None)
    content = as_csv([["conversation_id", "input", "output"], *[["c", "Hi", "Hello"]] * 12_000])
    log = logs.Log(BytesIO(content), ImportOptions(), report := ConversationReport())
    assert list(log.conversations()) == [] and report.failed == 12_000
    assert "over 5000 messages" in report.rows[0].message


@pytest.mark.database
def test_a_log_that_comes_again_under_an_apps_name_is_there_once_for_that_app(admin):
    admin.send_json("/apps", name="Shop bot")
    send(admin, jsonl())
    admin.ok("DELETE", f"/runs/{admin.read('/conversations/c1')['runs'][1]['run_id']}")
    assert send(admin, jsonl(), app="shop bot")["moved"] == 2
    for params in ({"app": "Shop bot"}, {}):
        assert send(admin, jsonl(), **params)["turns"] == 0
    assert [x["app"] for x in admin.read("/conversations")["items"]] == ["Shop bot"] * 2
    other = send(admin, jsonl({("c1", "ann"): TALK}), app="Help desk")
    assert (other["imported"], other["is_new_app"]) == (1, True)


@pytest.mark.database
def test_a_disliked_answer_is_learned_from_when_learning_starts(admin, llm):
    learns(llm)
    llm.reader = lambda said: {"corrects": False}
    comment = f"{NET}. Ring me on 13800138000"
    send(admin, as_jsonl([dify_message("m", "Revenue in May?", "120.", "dislike", comment)]))
    assert llm.chats == [] and admin.read("/reflections")["items"] == []
    assert learn(admin) == {
        "read": 1,
        "mistakes": 1,
        "unanswered": 0,
        "waiting": 1,
        "reflecting": False,
    }
    assert [x["title"] for x in admin.read("/insights")["mistakes"]] == [NET]
    assert "13800138000" not in str(llm.chats)


HANDED_OVER = as_csv(
    [
        ["conversation_id", "time", "role", "content"],
        *(
            ["c", f"2021-03-01 09:0{n}", *said]
            for n, said in enumerate(
                [
                    ("user", "Can I pay by invoice?"),
                    ("bot", "I don't know."),
                    ("user", "A person, please"),
                    ("agent", "Hello, how can I help?"),
                    ("user", "See above"),
                    ("agent", "Yes, from the second order on."),
                ]
            )
        ),
    ]
)


def finds_no_help(llm):
    llm.reader = lambda said: {
        "corrects": False,
        "unanswered": "next_message" if "invoice" in said["next_message"] else None,
    }


@pytest.mark.database
def test_a_human_agents_reply_is_offered_for_an_old_logs_unanswered_question(admin, llm):
    finds_no_help(llm)
    send(admin, HANDED_OVER)
    assert learn(admin)["unanswered"] == 1
    assert admin.read("/insights")["questions_without_a_lesson"] == [
        {
            "question": "Can I pay by invoice?",
            "count": 1,
            "human_reply": "Yes, from the second order on.",
        }
    ]


@pytest.mark.database
@pytest.mark.parametrize("days", [0, 800])
def test_an_import_is_taken_back_with_what_it_taught_and_can_come_again(service, admin, llm, days):
    learns(llm)
    kept = admin.fact("We close at 5")
    id = send(admin, jsonl(), app="bi", trusted=True)["import_id"]
    learn(admin)
    assert len(admin.lessons(kind="fact")) == 2
    service.expire(admin, days=days)
    other = send(admin, json.dumps({"conversation_id": "c3", "messages": chat(*TALK)}))["import_id"]
    assert service.new_workspace().delete(f"/conversations/imports/{id}").status_code == 404
    done = admin.ok("DELETE", f"/conversations/imports/{id}")
    assert done == {"turns": 0 if days else 3, "experiences": 1}
    assert [x["id"] for x in admin.lessons(kind="fact")] == [kept["id"]]
    assert said_in(admin) == {"c3": TALK} and said_in(admin, q="revenue") == {}
    assert [x["id"] for x in admin.read("/conversations/imports")["items"]] == [other]
    assert send(admin, jsonl())["turns"] == 3


def test_taking_back_a_longer_export_leaves_the_earlier_turns(admin):
    send(admin, jsonl({("c", "ann"): TALK[:2]}))
    id = send(admin, jsonl({("c", "ann"): TALK}))["import_id"]
    admin.ok("DELETE", f"/conversations/imports/{id}")
    assert said_in(admin, q="warranty") == {"c": TALK[:2]}
    assert send(admin, jsonl({("c", "ann"): TALK}))["turns"] == 1


def rows(*said, header=("conversation_id", "time", "role", "content")):
    return as_csv([header, *said])


WRONG_AT_NIGHT = [
    ("c", "2026-03-01 23:50", "user", "What was the revenue?"),
    ("c", "2026-03-01 23:50", "bot", "It was 900."),
    ("c", "2026-03-02 00:02", "user", "That's wrong, revenue is net of refunds"),
    ("c", "2026-03-02 00:02", "bot", "Sorry."),
]


@pytest.mark.database
@pytest.mark.parametrize("names", [("", "eu1"), ("eu1", "")])
def test_a_user_whom_only_one_export_names_is_erased(admin, names):
    for user, params in zip(names, ({}, {"app": "shop"}), strict=True):
        send(admin, exchanges(("c", user, "Where is the parcel?", "In Oslo.")), **params)
    assert len(runs_of(admin)) == 1
    admin.ok("DELETE", "/users/eu1")
    assert said_in(admin) == {}


@pytest.mark.database
@pytest.mark.parametrize("cut", [1, 2])
def test_a_later_export_completes_a_turn(admin, cut):
    said = [*WRONG_AT_NIGHT[:2], ("c", "2026-03-02 08:00", "human_agent", "It was 800.")]
    send(admin, rows(*said[:cut]))
    assert [send(admin, rows(*said))["turns"] for _ in range(2)] == [1, 0]
    [run] = runs_of(admin)
    assert [x["content"] for x in run["messages"]] == [x[-1] for x in said]
    assert run["answer"] == "It was 900." and list(said_in(admin, q="800")) == ["c"]


@pytest.mark.parametrize("is_taken_back", [False, True])
def test_a_correction_counts_though_its_question_came_later(admin, llm, is_taken_back):
    llm.script({"experiences": []})
    if is_taken_back:
        first = send(admin, rows(*WRONG_AT_NIGHT[:2]))["import_id"]
        send(admin, rows(*WRONG_AT_NIGHT))
        learn(admin)
        admin.ok("DELETE", f"/conversations/imports/{first}")
    else:
        send(admin, rows(*WRONG_AT_NIGHT[2:]))
        learn(admin)
    send(admin, rows(*WRONG_AT_NIGHT))
    assert learn(admin)["mistakes"] == 1
    assert [x["created_at"][11:16] for x in runs_of(admin)] == ["23:50", "00:02"]


def test_a_second_import_brings_a_comment_a_domain_and_trust(admin, llm):
    header = ("conversation_id", "input", "output", "rating", "comment")
    send(admin, rows(("c", "Revenue?", "900.", "dislike", ""), header=header), app="bi")
    again = rows(("c", "Revenue?", "900.", "dislike", "It is net"), header=header)
    for params in ({"domain": "acme"}, {"trusted": True}):
        report = send(admin, again, app="bi", **params)
        assert (report["moved"], report["ratings"]) == (1, 1)
    [run] = runs_of(admin)
    assert (run["domain"], run["verdicts"][-1]["comment"]) == ("acme", "It is net")


def exchanges(*said):
    return rows(*said, header=("conversation_id", "user", "input", "output"))


@pytest.mark.database
def test_another_logs_conversation_with_the_same_id_keeps_what_is_its_own(admin):
    send(admin, exchanges(("1", "", "Where is my tuba?", "In Oslo.")), domain="acme")
    other = send(admin, exchanges(("1", "bob", "Any harps?", "No.")), domain="globex")
    assert "moved" not in other and {x["domain"] for x in runs_of(admin)} == {"acme", "globex"}
    admin.ok("DELETE", "/users/bob")
    assert said_in(admin) == {"1": ["Where is my tuba?", "In Oslo."]}


def test_what_was_erased_does_not_come_back_by_a_lesser_export(admin):
    send(admin, exchanges(("1", "ann", "Where is my tuba?", "In Oslo.")))
    admin.ok("DELETE", "/users/ann")
    assert send(admin, exchanges(("1", "", "Where is my tuba?", "In Oslo.")))["turns"] == 0
    cut, whole = rows(*WRONG_AT_NIGHT[:1]), rows(*WRONG_AT_NIGHT[:2])
    assert [send(admin, x)["turns"] for x in (cut, whole, cut, whole)] == [1, 1, 0, 0]
    admin.ok("DELETE", f"/runs/{runs_of(admin)[0]['run_id']}")
    assert [send(admin, x)["turns"] for x in (cut, whole)] == [0, 0]


def test_earlier_turns_without_times_go_first(admin):
    said = [("1", "ann", f"Question {n}", f"Answer {n}") for n in range(4)]
    send(admin, exchanges(*said[2:])), send(admin, exchanges(*said))
    assert [run["question"] for run in runs_of(admin)] == [x[2] for x in said]


def test_one_row_out_of_order_reverses_no_other_conversation(admin):
    odd = [("e", "2026-03-01 10:01", "user", "Hi there"), ("e", "2026-03-01 10:00", "bot", "Hello")]
    send(admin, rows(*WRONG_AT_NIGHT[:2], *odd))
    assert said_in(admin)["c"] == [x[-1] for x in WRONG_AT_NIGHT[:2]]


def test_a_human_agents_rating_is_not_the_bots(admin):
    said = [
        ("user", "When do you open?", ""),
        ("bot", "Never.", "dislike"),
        ("agent", "At 9.", "like"),
    ]
    send(admin, rows(*said, header=("role", "content", "rating")))
    assert runs_of(admin)[0]["outcome"] == "failure"


def test_json_in_a_plain_cell_is_kept_whole(admin):
    said = '{"message": "Not found", "code": 404}', '{"intent": "billing", "result": "ok"}'
    send(admin, rows(said, header=("input", "output")))
    assert tuple(x["content"] for x in runs_of(admin)[0]["messages"]) == said


def test_a_conversation_within_one_minute_runs_the_way_that_its_file_does(admin):
    quick = [("d", "2026-03-03 10:00", role, text) for _, _, role, text in WRONG_AT_NIGHT]
    send(admin, rows(*reversed([*WRONG_AT_NIGHT, *quick])))
    assert said_in(admin) == {id: [x[-1] for x in quick] for id in "cd"}


def test_the_commands_preview_choose_and_take_back(own, tmp_path):
    (file := tmp_path / "log.csv").write_bytes(as_csv([["Q", "A"], TALK[:2]]))
    for name, fields in (("import", "question answer"), ("import-conversations", "input output")):
        shown = command(own, name, file, "--dry-run")
        assert shown.returncode == 1 and "Its columns: Q, A" in shown.stdout
        chosen = [f"--column={a}={b}" for a, b in zip(fields.split(), "QA", strict=True)]
        assert TALK[1] in command(own, name, file, "--dry-run", *chosen).stdout
        assert "1 imported" in command(own, name, file, *chosen).stdout
    id = command(own, "take-back").stdout.split()[0]
    assert "Removed 1 turns" in command(own, "take-back", id, "--yes").stdout
