"""From a Dify log to a mistake and a question put right, by what the pages offer."""

import gzip
import json
import re

from playwright.sync_api import expect

from tests.entry.console.steps import as_file, fill, follow, press, told
from tests.features.learning.hearing.conftest import learns
from tests.support.agent_model import KEY, says
from tests.support.service import Client, in_process

RETURNS, CANADA = "Returns are free for 30 days", "Do you ship to Canada?"
SAID = [
    ("a", "How long do I have for a return?", "14 days."),
    ("a", f"no, {RETURNS}", "Sorry."),
    ("b", CANADA, "I don't know."),
    ("c", CANADA, "I don't know."),
]


def dify_log():
    unused = {"inputs": {}, "retriever_resources": [], "feedback": []}
    lines = (
        json.dumps({"conversation_id": id, "message_id": str(n), "query": q, "answer": a} | unused)
        for n, (id, q, a) in enumerate(SAID)
    )
    return as_file("", "log.jsonl.gz") | {"buffer": gzip.compress("\n".join(lines).encode())}


def test_a_log_leads_to_a_mistake_and_a_question_put_right(visit, admin, app, llm):
    learns(llm, RETURNS)
    llm.reader = lambda said: {
        "corrects": RETURNS in said["next_message"],
        "unanswered": "next_message" if said["next_message"] == CANADA else None,
    }
    page = visit(admin)
    follow(page, "Import past conversations")
    fill(page, file=dify_log())
    expect(page.locator("#preview")).to_contain_text("Can be imported: 3.")
    expect(page.locator("[name='column:input']")).to_be_hidden()
    press(page, "Import")

    follow(page, "Home")
    expect(page.locator("#unread")).to_contain_text("still unread: 4.")
    for part in ("#mistakes", "#unanswered"):
        expect(page.locator(part)).to_contain_text("Not known until")
    follow(page, "Next: learn from them")
    press(page, "Start learning")
    follow(page, "Fixes that wait for your review: 1")
    press(page, "Approve")
    page.goto("/console/conversations/import")
    expect(page.locator("#learning")).to_contain_text("Nothing is left to read.")

    follow(page, "Questions that got no help: 2")
    expect(page.locator(".gap")).to_contain_text("An import")
    fill(page.locator(".gap"), answer="Yes, for $12.")
    press(page, "Save the answer")
    told(page, "Your answer is saved")
    expect(page.locator(".gap")).to_have_count(0)
    expect(page.locator(".mistake .title")).to_have_text([f"It did not know: {RETURNS}"])
    expect(page.locator("#unconnected")).to_be_visible()

    given = app.retrieve(query=CANADA, run_id="live")
    assert [x["answer"] for x in given["examples"]] == ["Yes, for $12."]
    assert [x["text"] for x in given["facts"]] == [RETURNS]
    page.reload()
    expect(page.locator("#unconnected")).to_have_count(0)


def test_without_a_model_the_import_leads_to_adding_one_and_back(
    visit, remote_embeddings, model, tmp_path
):
    bare = remote_embeddings | {"llm_base_url": None, "llm_model": None}
    model.reply = lambda request: says('{"ok": true}')
    with (
        (tmp_path / "out").open("w") as output,
        in_process(bare, output=output, verb=("serve", "--link")) as service,
    ):
        page = visit(Client(service.url, ""), "/sign-in", "zh-CN")
        page.goto(re.findall(r"http\S+#link=\S+", (tmp_path / "out").read_text())[0])
        follow(page, "导入历史对话")
        fill(page, file=dify_log())
        press(page, "导入")
        expect(page.get_by_role("button", name="开始学习")).to_have_count(0)
        follow(page.locator("#learning"), "添加模型")
        fill(page, base_url=model.url, api_key=KEY, model="m")
        press(page, "测试并保存")
        expect(page.get_by_role("button", name="开始学习")).to_be_in_viewport()
        follow(page, "← 对话")
        expect(page.locator("main li").first).to_contain_text("历史导入")
        page.close()
