"""The report says exactly what happened, in the rows of the spreadsheet."""

import json
from datetime import date
from io import BytesIO

import openpyxl
import pytest


def imported(client, content, **params):
    return client.ok("POST", "/import", content=content, params=params)


def workbook(**sheets):
    book, file = openpyxl.Workbook(), BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def test_a_bad_byte_far_down_stores_nothing(admin):
    rows = [f"Case {n},Do {n}".encode() for n in range(700)]
    rows[598] = b"Caf\xe9,Do it"
    reply = admin.post("/import", content=b"\n".join([b"problem,right_action", *rows]))
    assert reply.status_code == 422 and "line 600" in reply.json()["detail"]
    assert admin.lessons() == []


def test_rows_are_numbered_as_a_spreadsheet_does_and_a_new_scene_is_added(admin):
    report = imported(admin, 'problem,right_action,scene\n"Two\nlines",Do it,报表\n\nNo advice,,\n')
    assert [(row["line"], row["result"]) for row in report["rows"]] == [(4, "failed")]
    assert (report["scenes_added"], admin.lessons()[0]["scene"]) == (["报表"], "报表")


def test_a_workbook_is_read_under_its_title_and_other_sheets_are_named(admin):
    rows = [
        ["Our lessons"],
        [],
        ["问题", "正确做法", "confidence", "expires_at"],
        [404, "Retry", 0.7, date(2099, 1, 31)],
        ["No advice"],
    ]
    report = imported(admin, workbook(notes=[["Read me"]], lessons=rows))
    assert (report["ignored_sheets"], report["rows"][0]["line"]) == (["notes"], 5)
    [lesson] = admin.lessons()
    assert [lesson[name] for name in ("problem", "confidence", "expires_at")] == [
        "404",
        0.7,
        "2099-01-31T23:59:59Z",
    ]


@pytest.mark.parametrize(
    "content",
    [workbook(a=[["x"]])[:900], b"\xd0\xcf\x11\xe0 old", b'[{"problem": "a"'],
    ids=["cut", "xls", "list"],
)
def test_a_damaged_file_is_refused_by_name(admin, content):
    reply = admin.post("/import", content=content)
    assert (reply.status_code, reply.json()["field"]) == (422, "file")


def test_a_json_list_is_read_and_keeps_contact_details(admin):
    rows = [{"problem": "A refund\xa0is late", "right_action": "Mail help@example.com"}, 7]
    report = imported(admin, json.dumps(rows, indent=1))
    assert (report["imported"], report["rows"][0]["line"]) == (1, 2)
    [lesson] = admin.lessons()
    assert (lesson["problem"], lesson["right_action"]) == (
        "A refund is late",
        "Mail help@example.com",
    )


@pytest.mark.parametrize("formats", [("csv", "jsonl"), ("jsonl", "csv")])
def test_both_exports_of_a_workspace_give_each_lesson_once(service, admin, formats):
    source = service.new_workspace()
    for status in ("active", "pending", "archived", "rejected"):
        source.write(problem=f"A lesson that is {status}", status=status)
    reports = [
        imported(admin, source.get("/export", params={"format": x}).content) for x in formats
    ]
    assert [(report["imported"], report["duplicates"]) for report in reports] == [(4, 0), (0, 4)]


def test_a_workbook_is_read_as_it_looks(admin):
    book, file = openpyxl.Workbook(), BytesIO()
    sheet = book.active
    for row in (
        ["Our lessons"],
        ["problem", "right_action", "confidence", "domain"],
        ["The discount", 0.15, 0.7, "shop"],
        ["The postcode", 10020],
        [],
        ["The opening hours", "Look them up"],
    ):
        sheet.append(row)
    sheet["B3"].number_format, sheet["C3"].number_format = "0%", "0.00%"
    sheet["B4"].number_format = "000000"
    for cells in ("A1:D1", "D3:D5"):
        sheet.merge_cells(cells)
    book.save(file)
    assert imported(admin, file.getvalue())["rows"] == []
    assert [(x["right_action"], x["domain"]) for x in admin.lessons()] == [
        ("Look them up", None),
        ("010020", "shop"),
        ("15%", "shop"),
    ]
    assert admin.lessons()[2]["confidence"] == 0.7


def test_a_duplicate_row_names_the_columns_that_had_no_effect(admin):
    header = "problem,right_action,status,confidence,triggers\n"
    imported(admin, header + "Late parcel,Open a claim,active,0.6,\nLost key,Reset it,,,")
    report = imported(
        admin, header + "Late parcel,Open a claim,archived,0.3,Where is it\nLost key,Reset it,,,"
    )
    edited, same = (row["message"] for row in report["rows"])
    assert all(f"for {name} differs" in edited for name in ("status", "confidence", "triggers"))
    assert same.endswith("is already there.")
    assert [x["status"] for x in admin.lessons()] == ["active", "active"]


def test_a_row_beside_a_lesson_on_the_same_problem_is_reported(admin):
    period = admin.write(problem="用户询问退货期限", right_action="告知退货期限是7天")
    parcel = admin.write(problem="A parcel is late", right_action="Call the warehouse")
    rows = [
        "problem,right_action,domain",
        "用户询问退货期限,告知退货期限是15天,",
        "用户询问退货期限,告知退货期限是30天,bank",
        "A parcel is late,Track it first and then call the warehouse,",
        "A guest asks for a cot,Charge 10 dollars,",
        "A guest asks for a cot,Charge 20 dollars,",
    ]
    report = imported(admin, "\n".join(rows))
    said = {row["line"]: row["message"] for row in report["warnings"]}
    assert (report["imported"], list(said)) == (5, [2, 4, 6])
    assert f"{period['id']} has the same problem" in said[2]
    assert f"{parcel['id']} has the same problem" in said[4]
    assert "warnings" not in imported(admin, "\n".join(rows))


@pytest.mark.database
@pytest.mark.parametrize("edit", [{"text": "Returns take 15 days"}, {"only_for": "coder"}])
def test_the_same_sheet_again_does_not_undo_an_edit(admin, app, edit):
    sheet = "text\nReturns take 7 days\n"
    imported(admin, sheet)
    [fact] = admin.lessons(kind="fact")
    admin.edit(fact, **edit)
    report = imported(admin, sheet + "A hotel may cost 150\n")
    assert (report["imported"], report["duplicates"]) == (1, 1)
    [warning] = report["warnings"]
    assert fact["id"] in warning["message"] and "The edit stands" in warning["message"]
    assert "Returns take 7 days" not in app.facts_for()
    admin.ok("DELETE", f"/experiences/{fact['id']}")
    assert imported(admin, sheet)["imported"] == 1


def test_a_row_that_has_been_replaced_is_not_passed_off_as_served(admin):
    sheets = [f"question,answer\nHow long have I got?,{days} days\n" for days in (7, 15, 7)]
    [warning] = [imported(admin, sheet) for sheet in sheets][-1]["warnings"]
    assert warning["result"] == "duplicate" and "has been replaced" in warning["message"]
    assert "warnings" not in imported(admin, sheets[1])
