"""Outside Advanced, the console uses no word that a support lead would have to look up."""

import re

import pytest

from app.core.knowledge.gate import REASONS
from app.entry.console.language import translate
from app.features.transfer.records import COLUMNS
from tests.entry.console import messages
from tests.features.evaluation.test_replays import replayed
from tests.features.evaluation.test_trials import judge, tried
from tests.features.learning.hearing.conftest import learns
from tests.support.loopback import Http
from tests.support.service import REFUND, REFUND_QUESTION, chat, eventually

WORDS = {
    "en": r"\b(?:runs?|traces?|reflect\w*|holdout|confidence|scenes?|triggers?|selector|domains?"
    r"|serv(?:e|es|ed|ing)|prompts?|cases?|replay\w*|trials?|gateway|experiences?|archiv\w+"
    r"|evaluator|verdicts?|llm|shadow|retriev\w+|embedd\w+|reranker|operator|caller|outcomes?"
    r"|supersede\w*|(?-i:Rules|Library|Set-up|Playground|Overview))\b",
    "zh": "运行|复盘|对照[比组两]|置信度|场景|触发|筛选模型|领域|提示词|用例|案例|重放|试验|网关|归档"
    "|评估模型|大模型|检索|向量|重排|运维|运营方|调用方|经验库|概览|“规则”",
}
# A route, a field of the API, or an environment variable.
FOR_PROGRAMS = r"(?-i:\b(?:GET|POST|PATCH|DELETE)\b|HINDSIGHT_)|(?<![\w/:.>])/[a-z]{2,}|`\w"
# The label in Dify's own editor.
BORROWED = ("LLM node",)
# Their errors answer requests that no page of the console can make.
FOR_THE_API = ("features/feedback/service", "features/knowledge/decay")


def jargon_in(text, language):
    for words in BORROWED:
        text = text.replace(words, "")
    return re.findall(f"{WORDS[language]}|{FOR_PROGRAMS}", text, re.I)


@pytest.mark.parametrize("language", WORDS)
def test_the_services_messages_are_reworded_for_the_console(language):
    # A file's columns go by the names that they have in the file.
    codes = {*messages.of_the_service(leaving_out=FOR_THE_API), *REASONS.values()} - {*COLUMNS}
    worded = (re.sub(r"\{\w.*?\}", "…", translate(code, language)) for code in codes)
    assert sorted(text for text in worded if jargon_in(text, language)) == []


@pytest.fixture
def everyday_pages(service, admin, agent, model, llm):
    """Fills a store with some of everything. Gives the addresses of its everyday pages."""
    admin.rules(write_hints=False)
    run_id = agent.complete(chat("Do you ship to Norway?")).headers["x-run-id"]
    admin.send_json(f"/runs/{run_id}/teach", answer="Yes, by post.")

    llm.script({"experiences": [REFUND]})
    [lesson] = agent.reflect()["experiences"]
    admin.edit(lesson, wrong_action="Quote the return policy")
    llm.script(judge)
    tried(admin, lesson)
    results = replayed(admin)
    other = admin.write(right_action="Do not call get_refund_status(order_id)")
    admin.send_json(f"/experiences/{other['id']}/links", kind="conflicts", other_id=lesson["id"])

    claim = "Delivery is free on Sundays"
    learns(llm, claim)
    agent.reflect(input=claim, steps=[])
    service.finish_learning()
    llm.script(Http(400))
    assert agent.reflect(input="Can I pay by cheque?", steps=[])["status"] == "failed"
    model.reply = lambda request: Http(500)
    agent.complete(chat(REFUND_QUESTION))
    apps = eventually(lambda: [x for x in admin.read("/apps")["items"] if x["gateway_error"]])
    admin.rules(holdout_rate=0.2, shadow_mode=True)

    waiting = {reason["code"] for item in admin.queue() for reason in item["reasons"]}
    assert waiting >= {"replaced", "user_claim"}
    items = [x for kind in ("fact", "example", "lesson") for x in admin.lessons(kind=kind)]
    return [
        *("/", "/review", "/knowledge/changes", "/suggestions"),
        *(f"/conversations{x}" for x in ("", "/learning", "/import")),
        *(f"/conversations/{x['id']}" for x in admin.read("/conversations")["items"]),
        *(f"/knowledge{x}" for x in ("", "?state=bin", "/try", "/files")),
        *(f"/knowledge/new?kind={kind}" for kind in ("fact", "example", "lesson")),
        *(f"/knowledge/{item['id']}" for item in items),
        f"/knowledge/{lesson['id']}/related",
        *(f"/tests{x}" for x in ("", "/start", f"/results/{results['id']}")),
        *(f"/settings{x}" for x in ("", "/apps", f"/apps/{apps[0]['id']}", "/models")),
    ]


# Closed folds and questions that a button asks count. Code to paste is not the console's wording.
READ_PAGE = """() => {
    document.querySelectorAll("details.advanced, pre, code").forEach(x => x.remove());
    const texts = [document.title];
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (walker.nextNode()) texts.push(walker.currentNode.data);
    for (const name of ["placeholder", "aria-label", "data-confirm", "data-busy"])
        document.querySelectorAll(`[${name}]`).forEach(x => texts.push(x.getAttribute(name)));
    return texts;
}"""


def test_no_everyday_page_has_jargon(visit, admin, everyday_pages):
    found = set()
    for language in WORDS:
        page = visit(admin, locale=language)
        for path in everyday_pages:
            assert page.goto(f"/console{path}").ok, path
            if path == "/knowledge/try":
                page.locator("[name=query]").fill(REFUND_QUESTION)
                page.locator("main form button.primary").click()
                page.locator("#given").wait_for()
            found |= {(path, x) for x in page.evaluate(READ_PAGE) if jargon_in(x, language)}
    assert sorted(found) == []
