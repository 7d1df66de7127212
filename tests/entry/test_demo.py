"""One start of the demo, and what a visitor sees and does in each language."""

import json
import re
from datetime import datetime, timedelta

import httpx2
import pytest

from app.entry.demo.story import LANGUAGES, story_in
from app.kit.clock import now
from app.kit.text import is_chinese
from tests.support.service import Client, base_settings, chat, eventually, in_process

WORDS = {
    "en": {
        "answer": "Yes, about half as much as coffee.",
        "reworded": "We ship to Canada and the United States.",
        "fact": ("Do you sell kettles?", "We sell two electric kettles."),
        "lesson": ("Are you hiring?", "Point them to the jobs page."),
        "past": ("Do you have a store?", "No.", "No, your store is in the market hall."),
    },
    "zh": {
        "answer": "含的，大约是咖啡的一半。",
        "reworded": "新疆也可以发货，大约要一周。",
        "fact": ("有烧水壶卖吗？", "店里有两款烧水壶在卖。"),
        "lesson": ("你们还招人吗？", "请对方去看官网的职位页面。"),
        "past": ("有实体店吗？", "没有。", "不对，你们在老街有实体店。"),
    },
}


@pytest.fixture(scope="module")
def demo(tmp_path_factory, shared_provider):
    """Its address and its admin key. The settings name a real store, which it must leave alone."""
    folder = tmp_path_factory.mktemp("demo")
    settings, log = base_settings(folder / "real", None, shared_provider), folder / "out"
    heard = len(shared_provider.chats)
    with (
        log.open("w") as output,
        in_process(settings, output=output, verb=("demo", "--no-browser")) as service,
    ):
        [key] = eventually(lambda: re.findall(r"#key=(\S+)", log.read_text()), 180)
        assert len(shared_provider.chats) == heard
        yield service.url, key
    assert not settings["data_dir"].exists()


@pytest.fixture(scope="module", params=LANGUAGES)
def language(request):
    return request.param


@pytest.fixture(scope="module")
def visitor(demo, language):
    with Client(*demo) as client:
        client.headers["X-Workspace"] = story_in(language).workspace
        yield client


@pytest.fixture(scope="module")
def shop(visitor, language):
    """A second key of the public app's."""
    return visitor.colleague("app", story_in(language).names["customer"], gateway=True)


@pytest.fixture(scope="module")
def opening(visitor):
    """What the demo opens on, read before any test has changed it."""
    paths = ("review", "conflicts", "suggestions", "cases", "replays", "conversations", "apps")
    seen = {path: visitor.read(f"/{path}", limit=100)["items"] for path in paths}
    seen["items"] = [
        x for kind in ("fact", "example", "lesson") for x in visitor.lessons(kind=kind)
    ]
    seen["runs"] = [
        run
        for x in seen["conversations"]
        for run in visitor.read(f"/conversations/{x['id']}")["runs"]
    ]
    return seen | {"insights": visitor.read("/insights", period="day")}


pytestmark = pytest.mark.usefixtures("opening")


def ask(shop, question):
    reply = shop.complete(chat(question)).raise_for_status()
    return reply.headers["X-Run-Id"], reply.json()["choices"][0]["message"]["content"]


def replayed(visitor, **fields):
    path = f"/replays/{visitor.send_json('/replays', **fields)['id']}"
    return eventually(lambda: (replay := visitor.read(path))["finished_at"] and replay)


def when(row, field="created_at"):
    return datetime.fromisoformat(row[field])


def test_it_opens_on_mistakes_that_are_open_fixed_and_back(opening):
    mistakes = [(x["status"], x["people"]) for x in opening["insights"]["mistakes"]]
    assert mistakes == [("open", 4), ("came_back", 3), ("open", 2), *[("fixed", 1)] * 3]
    assert [x["said_by"] for x in opening["review"][:2]] == [4, 2]
    assert len(opening["conflicts"]) == len(opening["suggestions"]) == 1
    assert {x["kind"] for x in opening["items"]} == {"fact", "example", "lesson"}
    assert opening["insights"]["total"]["tokens"] > 0
    assert [x["count"] for x in opening["insights"]["questions_without_a_lesson"]] == [2]


def test_the_console_opens_on_the_readers_story_and_its_figures_agree(demo, opening, language):
    url, key = demo
    with httpx2.Client(base_url=f"{url}/console", headers={"Accept-Language": language}) as browser:
        home = browser.post("/sign-in", data={"key": key}, follow_redirects=True).text
    figures = re.findall(r'<a class="card[^>]*><b>([^<]*)</b>', home)
    assert figures == [
        str(len(opening["conversations"])),
        "11",
        str(len(opening["review"])),
        f"6 / {sum(case['replayed'] for case in opening['cases'])}",
    ]
    assert {"en": "shown to be fixed: 3 of", "zh": "已证实修好的常见错误：3 个"}[language] in home
    assert opening["insights"]["mistakes"][0]["title"] in home


def test_a_mistake_that_came_back_unreported_was_enforced_and_stays_fixed(opening):
    [item] = [x for x in opening["items"] if x["enforced"]]
    [mistake] = [x for x in opening["insights"]["mistakes"] if item["id"] in x["experiences"]]
    assert (mistake["status"], mistake["test"], mistake["missed"]) == ("fixed", "passed", 0)
    [missed] = [run for run in opening["runs"] if item["id"] in run["missed"]]
    [held] = [run for run in opening["runs"] if any("attempts" in x for x in run["calls"])]
    assert when(missed) < when(held) and not missed["verdicts"] and mistake["followed"]


def test_a_case_was_mended_between_two_replays(visitor, opening):
    later, earlier = opening["replays"]
    assert (earlier["failed"], later["failed"]) == (1, 0) and 6 == later["passed"] <= len(
        opening["cases"]
    )
    assert len(visitor.read(f"/replays/{later['id']}")["mended"]) == 1
    assert when(earlier) < when(earlier, "finished_at") < when(later) < now() - timedelta(days=1)


def test_the_conversations_are_in_one_language_and_have_the_storys_answers(opening, language):
    assert 40 <= len(opening["conversations"]) <= 60
    said = [run[part] for run in opening["runs"] for part in ("question", "answer")]
    said += [item["problem"] for item in opening["items"]]
    assert {is_chinese(text) for text in said} == {language == "zh"}
    assert story_in(language).phrases.unknown not in said

    assert sum(x["outcome"] == "failure" for x in opening["conversations"]) == 11
    tools = {message["tool"] for run in opening["runs"] for message in run["messages"]}
    assert tools - {None} == story_in(language).tools.keys()


def test_the_dates_agree_and_cover_two_weeks(visitor, opening):
    begun = [when(x) for x in opening["conversations"]]
    assert begun == sorted(begun, reverse=True)
    assert now() - timedelta(days=14) < begun[-1] < now() - timedelta(days=12)
    assert now() - timedelta(hours=2) < begun[0] < now()
    for run in opening["runs"]:
        reflections = [visitor.read(f"/reflections/{x['id']}") for x in run["reflections"]]
        for row in (*run["calls"], *run["verdicts"], *reflections):
            assert when(run) <= when(row) < when(run) + timedelta(hours=10)
    for item in opening["items"]:
        versions = visitor.read(f"/experiences/{item['id']}/history")["items"]
        assert abs(min(map(when, versions)) - when(item)) < timedelta(minutes=1)
        assert when(item) < now() - timedelta(hours=3)
    days = opening["insights"]["by_period"]
    assert sum(day["retrieval"]["calls"] > 0 for day in days) > 12
    assert sum(day["tokens"] > 0 for day in days) > 8
    assert sum(app["tokens_today"] for app in opening["apps"]) < 10_000


def test_the_wrong_answer_is_put_right_and_stays_right(visitor, shop, opening, language):
    wrong, right = opening["runs"][0], WORDS[language]["answer"]
    assert not wrong["verdicts"] and ask(shop, wrong["question"])[1] == wrong["answer"]
    taught = visitor.send_json(f"/runs/{wrong['id']}/teach", answer=right)
    assert ask(shop, wrong["question"])[1] == right
    # The mistake that came back has left two tests, which fail until its lesson is enforced.
    assert replayed(visitor)["failed"] == 2
    step = opening["insights"]["mistakes"][1]["next_step"]
    assert step["action"] == "enforce"
    visitor.edit({"id": step["experience_id"]}, enforced=True)
    replay = replayed(visitor)
    assert replay["passed"] == replay["total"]
    assert taught["case_id"] in [case["case_id"] for case in replay["cases"]]
    assert replayed(visitor, with_knowledge=False)["failed"] > 3
    refined = shop.send_json("/refine", query=wrong["question"], draft=wrong["answer"])
    assert (refined["answer"], refined["degraded"]) == (right, False)


@pytest.mark.parametrize("kind", ["fact", "lesson"])
def test_a_comment_is_learned_in_the_visitors_words(visitor, shop, language, kind):
    question, comment = WORDS[language][kind]
    run, answer = ask(shop, question)
    assert answer == story_in(language).phrases.unknown
    visitor.finished(visitor.send_json(f"/runs/{run}/teach", comment=comment)["reflection"])
    [learned] = visitor.read(f"/runs/{run}")["learned"]
    assert (learned["kind"], learned["status"]) == (kind, "active")
    eventually(lambda: comment in ask(shop, question)[1])
    if kind == "lesson":
        visitor.send_json(path := f"/experiences/{learned['id']}/trials")
        eventually(lambda: visitor.read(path)["items"][0]["verdict"] == "helps")


def test_a_claim_that_is_reworded_and_approved_passes_its_tests(visitor, opening, language):
    claim = opening["review"][0]
    visitor.edit(claim, text=WORDS[language]["reworded"], status="active")
    own = {x["id"] for x in opening["cases"] if claim["id"] in x["experiences"]}
    results = [x["result"] for x in replayed(visitor)["cases"] if x["case_id"] in own]
    assert results == ["passed"] * 4


def test_imported_conversations_are_learned_from(visitor, language):
    said = WORDS[language]["past"]
    line = json.dumps({"messages": chat(*said, "ok")})
    visitor.ok("POST", "/conversations/import", content=line)
    visitor.send_json("/conversations/import/learning")
    eventually(lambda: any(x["problem"].lower() in said[2].lower() for x in visitor.queue()))


def test_the_provider_answers_its_test_and_a_stream(visitor, shop):
    assert visitor.send_json("/providers/scripted/test")["ok"]
    assert shop.complete(chat("?"), stream=True).text.endswith("data: [DONE]\n\n")
