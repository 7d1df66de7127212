import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.kit.tabular import Table, to_cell
from tests.support.service import REFUND, command, eventually, in_thread, new_database

CLEAN = 'problem,right_action,confidence\nA refund is late,"Check it, then reply",0.7\n退货,建单,\n'


def upload(client, content, **params):
    return client.ok("POST", "/import", content=content, params=params)


def fill(admin):
    admin.rules(success_step=0.03)
    admin.send_json("/scenes", slug="reports", label="报表")
    lesson = admin.write(scene="reports", parameters={"a": [1]}, tool="t", domain="shop")
    admin.run("success", adopted=[lesson["id"]])
    admin.colleague("app").write(problem="退货\n第二行", confidence=0.9)
    admin.edit(admin.write(problem="Lost luggage"), status="rejected")


def test_an_export_imported_into_an_empty_store_gives_the_same_store(admin, start):
    fill(admin)
    exported = admin.get("/export").text
    other = start().operator
    assert upload(other, exported)["imported"] == 3
    assert (other.get("/export").text, other.lessons(), other.read("/settings")) == (
        exported,
        admin.lessons(),
        admin.read("/settings"),
    )
    assert other.found() == admin.found() != []
    assert upload(other, exported)["duplicates"] == 3


def test_an_older_export_with_the_selectors_teach_mode_leaves_it_off(admin):
    rules = {"selector": "teach", "selector_sample_rate": 0.5, "top_k": 2}
    line = {"type": "workspace", "format": 1, "rules": rules, "scenes": {}}
    assert upload(admin, json.dumps(line))["rules_changed"] == {"top_k": 2}
    assert admin.read("/settings")["selector"] == "off"


def test_an_export_can_be_copied_to_another_workspace_of_the_same_store(service, admin):
    fill(admin)
    other = service.new_workspace()
    assert [upload(other, admin.get("/export").text)["imported"] for _ in range(2)] == [3, 0]
    assert not {x["id"] for x in other.lessons()} & {x["id"] for x in admin.lessons()}


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (
            CLEAN.replace("problem,right_action,confidence", "问题,正确做法（必填）, 置信度"),
            "gb18030",
        ),
        (
            "Our lessons\r\n\r\nProblem;Right action;Confidence;\r\n"
            "A refund is late;Check it, then reply;0,7;\r\n;;;\r\n退货;建单",
            "utf-8",
        ),
        (
            "right_action\tproblem\tconfidence\nCheck it, then reply\tA refund is late\t70%\n建单\t退货\t\n",
            "utf-16",
        ),
        (
            '\n{"Problem": "A refund is late", "right_action": "Check it, then reply", "confidence": "0.7"}'
            '\n\n{"问题": "退货", "正确做法": "建单"}',
            "utf-8",
        ),
    ],
    ids=range(5),
)
def test_a_file_as_people_save_it_gives_the_same_lessons(reviewer, content, encoding):
    assert upload(reviewer, content.encode(encoding), encoding=encoding)["rows"] == []
    found = [(x["problem"], x["right_action"], x["confidence"]) for x in reviewer.lessons()]
    assert found == [("退货", "建单", 0.6), ("A refund is late", "Check it, then reply", 0.7)]


def test_the_report_names_each_row_that_was_left_out(reviewer):
    text = (
        'problem,right_action,scene,owner\nA,B,,x\nA,B\nC,\nD,E,nowhere\nF,G,,x,y\n"H\nI",J\n"K,L\n'
    )
    report = reviewer.ok("POST", "/import", files={"file": ("lessons.csv", text)})
    assert [(row["line"], row["result"]) for row in report["rows"]] == [(3, "duplicate")] + [
        (n, "failed") for n in (4, 6, 8)
    ]
    assert (report["imported"], report["ignored_columns"]) == (3, ["owner"])


@pytest.mark.parametrize(
    ("content", "hint"),
    [
        (CLEAN.encode("gbk"), "gb18030"),
        (b"a,b\n1,2", "header"),
        (b"[{}", "JSON list"),
        (b"```csv\na,b", "fence"),
        (b"", "header"),
    ],
)
def test_an_unreadable_file_is_refused_with_the_cause(reviewer, content, hint):
    assert hint in reviewer.post("/import", content=content).json()["detail"]


def test_progress_comes_a_line_a_batch(start, remote_embeddings):
    body = "\n".join(
        json.dumps({"problem": f"Case {n}", "right_action": "Act"}) for n in range(300)
    )
    lines = (
        start(remote_embeddings)
        .operator.post("/import?progress=true", content=body)
        .text.splitlines()
    )
    assert [json.loads(line)["imported"] for line in lines] == [64, 128, 192, 256, 300, 300]


def test_a_formula_is_text_in_a_csv_and_comes_back_unchanged(service, reviewer):
    reviewer.write(
        problem="=SUM(A1)", right_action="<script>\n# Heading {{#sys.query#}}", parameters={"a": 1}
    )
    exported = reviewer.get("/export?format=csv&language=zh").content
    assert exported.decode().startswith("\ufeff问题,") and b"\n'=SUM(A1)," in exported
    other = service.new_workspace()
    upload(other, exported)
    copy, original = (
        x.get("/export?format=csv").text.replace(x.lessons()[0]["id"], "")
        for x in (other, reviewer)
    )
    assert copy == original


@given(
    st.lists(
        st.text("a=+-@'\",;\n\r 中", min_size=1).map(lambda text: text.strip() or "a"),
        min_size=1,
        max_size=5,
    )
)
def test_any_cell_survives_a_round_trip(cells):
    text = io.StringIO()
    csv.writer(text).writerows([["x", "y"], *([to_cell(cell), "1"] for cell in cells)])
    assert [
        row.values["x"]
        for row in Table(io.BytesIO(text.getvalue().encode()), {"x": "", "y": ""}, ["x", "y"])
    ] == cells


def test_the_commands_work_beside_the_running_service(start, remote_embeddings, tmp_path):
    operator = start(remote_embeddings).operator
    (tmp_path / "in.csv").write_text(CLEAN, encoding="utf-8")
    assert "2 imported" in command(remote_embeddings, "import", tmp_path / "in.csv").stdout
    assert eventually(lambda: operator.found("A refund is late"))
    assert command(remote_embeddings, "export").stdout == operator.get("/export").text


@pytest.mark.database
def test_a_backup_restores_keys_lessons_and_jobs_into_an_empty_store_only(
    start, remote_embeddings, tmp_path, llm
):
    operator = start(remote_embeddings, llm_base_url=None).operator
    fill(operator)
    key, waiting = operator.colleague("app").key, operator.reflect()
    assert command(remote_embeddings, "backup", tmp_path / "all.gz").returncode == 0
    (tmp_path / "cut.gz").write_bytes((tmp_path / "all.gz").read_bytes()[:-900])
    with new_database() as url:
        fresh = remote_embeddings | {"data_dir": tmp_path / "fresh", "database_url": url}
        messages = [
            command(fresh, "restore", tmp_path / name).stderr
            for name in ("cut.gz", "all.gz", "all.gz")
        ]
        assert ("not a whole backup" in messages[0], messages[1], "in use" in messages[2]) == (
            True,
            "",
            True,
        )
        with in_thread(fresh) as restored:
            assert (
                restored.operator.get(
                    "/export", headers={"Authorization": f"Bearer {key}"}
                ).status_code
                == 403
            )
            assert restored.operator.get("/export").text == operator.get("/export").text
            assert restored.operator.finished(waiting)["status"] == "done"
            assert (
                restored.operator.found(REFUND["problem"])
                and restored.new_workspace().lessons() == []
            )
