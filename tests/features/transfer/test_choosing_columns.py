"""A sheet of knowledge is shown before it is imported, and its columns can be chosen."""

import gzip
import json

import pytest

from tests.features.transfer.test_import_report import imported, workbook
from tests.support.service import chat

PAIR = {"question": "When do you close?", "answer": "At 5."}


def examples(client):
    return [{name: x[name] for name in PAIR} for x in client.lessons(kind="example")]


def test_an_faq_with_other_names_is_previewed_and_imported_with_a_choice(admin):
    content = "query,response,type\nWhen do you close?,At 5.,text\nAnd open?,,text"
    assert "query, response" in admin.post("/import", content=content).json()["detail"]
    shown = imported(admin, content, dry_run=True)["preview"]
    assert shown["problem"] and shown["available_columns"] == ["query", "response", "type"]
    columns = json.dumps({"question": "query", "answer": "response"})
    report = imported(admin, content, dry_run=True, columns=columns)
    assert report["preview"]["items"] == [{"kind": "example", **PAIR}] and examples(admin) == []
    assert report["rows"][0]["message"].startswith("response: It is missing")
    imported(admin, content, columns=columns)
    assert examples(admin) == [PAIR]


def test_difys_annotations_become_examples_and_a_longer_chat_does_not(admin):
    talks = [chat(*PAIR.values()), chat("a", "b", "c", "d")]
    lines = [json.dumps({"messages": [{"role": "system", "content": ""}, *x]}) for x in talks]
    report = imported(admin, gzip.compress("\n".join(lines).encode()))
    assert examples(admin) == [PAIR] and "past conversations" in report["rows"][0]["message"]


def test_one_column_of_facts_is_found_below_a_title(admin):
    assert imported(admin, "Our shop\n\ntext\nWe close at 5")["imported"] == 1


def test_a_workbooks_row_with_no_answer_is_told_of_its_own_column(admin):
    report = imported(admin, workbook(faq=[["问题", "答案"], ["几点关门？"]]))
    assert report["rows"][0]["message"].startswith("答案: It is missing")


@pytest.mark.parametrize("language", ["en", "zh"])
def test_our_own_markdown_is_refused(admin, language):
    admin.fact("We close at 5"), admin.write()
    content = admin.get("/export", params={"format": "md", "language": language}).content
    assert "Markdown" in admin.post("/import", content=content).json()["detail"]
    assert len(admin.lessons(kind="fact")) == 1
