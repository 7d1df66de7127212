"""Knowledge as a file that people read, or edit and bring back."""

import csv
import io

import pytest

from tests.features.record.test_importing import as_csv, as_xlsx
from tests.support.fake_dify import KEY
from tests.support.service import REFUND, REFUND_QUESTION


def sheet(client, **params):
    text = client.get("/export", params={"format": "csv"} | params).content.decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text, newline="")))


def bring_back(client, rows, **params):
    content = as_csv([rows[0].keys(), *(row.values() for row in rows)])
    return client.ok("POST", "/import", content=content, params={"update": True} | params)


def counts(report):
    return [report.get(name, 0) for name in ("imported", "updated", "duplicates", "failed")]


@pytest.fixture
def items(admin):
    admin.rules(write_hints=False)
    return [
        admin.write(triggers=["Where is my money?", "Any news?"], expires_at="2031-01-05"),
        admin.fact("# Revenue is <b>net</b>", only_for="bi", domain="shop"),
        admin.example("May's revenue?", "SELECT sum(x)\n  FROM t\n```"),
    ]


def test_markdown_has_what_is_live_and_traffic_does_not_change_it(admin, items):
    admin.write(problem="A draft", status="pending")
    before = admin.get("/export?format=md").text
    admin.run("success", "Has my refund arrived yet?")
    assert (
        admin.item(items[0])["confidence"] > 0.6 and admin.get("/export?format=md").text == before
    )
    assert before == (
        "# Knowledge\n\n## Facts\n\n- \\# Revenue is \\<b>net\\</b>\\\n  Only for the app bi. In the domain shop.\n"
        f"\n## Lessons\n\n- When: {REFUND['problem']}\\\n  Don't: {REFUND['wrong_action']}\\\n"
        f"  Do: {REFUND['right_action']}\\\n  Until 2031-01-05.\n"
        "\n## Examples\n\n- Request: May's revenue?\n  ````\n  SELECT sum(x)\n    FROM t\n  ```\n  ````\n"
    )


@pytest.mark.parametrize("language", ["en", "zh"])
def test_an_export_that_was_not_edited_changes_nothing(admin, items, language):
    rows = sheet(admin, language=language)
    admin.run("success")
    before = admin.get("/export").text
    assert counts(bring_back(admin, rows)) == [0, 0, 3, 0] and admin.get("/export").text == before


@pytest.mark.database
def test_with_update_an_edited_row_changes_its_item(admin, items):
    lesson, fact, example = rows = sheet(admin)
    admin.run("success")
    admin.send_json(f"/experiences/{items[0]['id']}/triggers", text="Added since the export")
    lesson |= {
        "right_action": "Give the date",
        "wrong_action": "",
        "triggers": "Any news?\nIs it paid?",
    }
    fact["text"], example["status"] = "Revenue is gross", "archived"
    rows.append(dict.fromkeys(fact, "") | {"kind": "fact", "text": "A new fact"})
    assert [counts(bring_back(admin, rows)) for _ in range(2)] == [[1, 3, 0, 0], [0, 0, 4, 0]]
    [changed] = admin.retrieve(REFUND_QUESTION)["experiences"]
    assert (changed["id"], changed["right_action"], changed["wrong_action"]) == (
        items[0]["id"],
        "Give the date",
        None,
    )
    now = admin.item(changed)
    written = [x["text"] for x in now["triggers"] if x["kind"] == "written"]
    assert (now["confidence"], written) == (
        0.62,
        ["Any news?", "Added since the export", "Is it paid?"],
    )
    assert [admin.item(items[1])["text"], admin.item(items[2])["status"]] == [
        "Revenue is gross",
        "archived",
    ]


def test_a_stale_or_foreign_row_is_refused_and_without_update_it_only_adds(service, admin, items):
    rows = [sheet(admin)[0] | {"right_action": "Mine"}]
    admin.edit(items[0], right_action="Theirs")
    assert "since you saw it" in bring_back(admin, rows)["rows"][0]["message"]
    assert counts(bring_back(service.new_workspace(), rows)) == [0, 0, 0, 1]
    assert counts(bring_back(admin, rows, update=False)) == [1, 0, 0, 0]
    assert admin.item(items[0])["right_action"] == "Theirs"


def test_the_rows_behind_a_stray_quote_are_counted(admin):
    lines = ["problem,right_action", "A,Do a", 'B,"Do b', "C,Do c", "", "D,Do d", "E,Do e"]
    report = admin.ok("POST", "/import", content="\n".join(lines))
    assert (report["imported"], [x["line"] for x in report["rows"]], report["failed"]) == (
        1,
        [3, 4, 6, 7],
        4,
    )


def test_a_line_break_in_a_workbook_is_one(admin):
    admin.ok(
        "POST",
        "/import",
        content=as_xlsx([["question", "answer"], ["How?", "First._x000D_\nThen."]]),
    )
    assert admin.lessons(kind="example")[0]["answer"] == "First.\nThen."


@pytest.mark.parametrize(
    "text", ['// ours\n[{"text": "A"}]', '# ours\n\n[\n{"text": "A"}\n]', 'ours\n{"text": "A"}']
)
def test_json_under_a_comment_names_the_cause(admin, text):
    assert "JSON begins in line" in admin.post("/import", content=text).json()["detail"]


def test_a_dify_apps_annotations_become_examples(admin, dify):
    dify.annotations = [
        {"question": f"Question {n % 101}", "answer": f"Answer {n}"} for n in range(102)
    ]
    connection = admin.send_json("/dify/connections", base_url=dify.url, api_key=KEY)
    path = f"/dify/connections/{connection['id']}/annotations"
    assert [counts(admin.send_json(path)) for _ in range(2)] == [[101, 0, 0, 0], [0, 0, 101, 0]]
    assert [x["answer"] for x in admin.lessons(kind="example", q="Answer 101")] == []
