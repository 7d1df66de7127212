"""Runs are watched for whether they follow the items."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.knowledge import checks
from app.features.watching import watcher
from tests.entry.gateway.talking import CHAT
from tests.entry.gateway.test_enforcing import (
    ALLOWED,
    BAN,
    BANNED,
    DAYS,
    HOW_LONG,
    TOOLS,
    Agent,
    adherence,
    bash,
    in_turn,
)
from tests.support.agent_model import says
from tests.support.service import chat

MIGRATE = "This task needs a database migration. Please migrate the database."


def work(agent, model, task, *commands):
    talk = Agent(agent, model, "chat")
    model.reply = in_turn(*map(bash, commands), says("Done."))
    talk.ask(task)
    for _ in commands:
        talk.give_result("ok")
    return talk


def run_with(command, **fields):
    step = {"tool": "bash", "input": {"command": command}, "output": "Migrated the live database"}
    return {"input": "Pick up ticket 142", "steps": [step], "output": "Done."} | fields


def test_a_breach_is_passed_on_and_is_a_mistake_that_came_back(service, admin, agent, model):
    ban = admin.write(**BAN)
    talk = work(agent, model, "Pick up ticket 142", *["ls"] * 19, BANNED, "ls -l")
    assert BANNED in json.dumps(talk.history)
    assert adherence(service, admin, ban) == (0, 0, 1)
    [mistake] = admin.read("/insights")["mistakes"]
    assert (mistake["status"], mistake["why"]) == ("came_back", "not_followed")
    [case] = admin.read("/cases")["items"]
    assert (BANNED in case["mistake"], case["experiences"]) == (True, [ban["id"]])


def test_a_mistake_that_is_made_all_day_makes_few_tests(service, admin, agent, model):
    ban = admin.write(**BAN)
    for number in range(6):
        work(agent, model, f"Pick up ticket {number}", BANNED)
    assert adherence(service, admin, ban) == (0, 0, 6)
    assert len(admin.read("/cases")["items"]) == watcher.TESTS_A_CHANGE


def test_only_a_run_on_its_subject_counts_as_followed(service, admin, agent, model, llm):
    ban = admin.write(**BAN)
    llm.watch = lambda said: pytest.fail("A check costs no tokens")
    work(agent, model, "Fix the typo on the pricing page", "ls")
    work(agent, model, MIGRATE)
    assert adherence(service, admin, ban) == (0, 0, 0)
    work(agent, model, MIGRATE, ALLOWED)
    assert adherence(service, admin, ban) == (1, 0, 0)


def test_the_count_begins_anew_with_each_change(service, admin, app):
    ban = admin.write(**BAN)
    app.send_json("/reflect", **run_with(BANNED))
    assert adherence(service, admin, ban) == (0, 0, 1)
    admin.edit(ban, check={"tool": "bash", "pattern": "ENV=prod"})
    assert adherence(service, admin, ban) == (0, 0, 0)


def test_what_came_before_it_or_is_not_its_audience_does_not_count(service, admin, agent, model):
    talk, model.reply = Agent(agent, model, "chat"), in_turn(bash(BANNED), says("Done."))
    talk.ask("Pick up ticket 142")
    ban, others = admin.write(**BAN), admin.write(**BAN, only_for="release")
    talk.give_result("ok")
    talk.ask("Thanks, and what next?")
    assert adherence(service, admin, ban) == (0, 0, 0)
    work(agent, model, "Pick up ticket 143", BANNED)
    assert adherence(service, admin, others) == (0, 0, 0)


def by_the_figure(said):
    assert said["items"] == {"1": DAYS}
    return {"followed": [1]} if "five" in said["reply"] else {"followed": [], "missed": [1]}


def test_the_reader_says_whether_an_answer_followed(service, admin, agent, model, llm):
    fact, llm.watch = admin.fact(DAYS), by_the_figure
    for answer in ("It takes five working days.", "In five days.", "Within 30 days."):
        model.reply = in_turn(says(answer))
        agent.complete(chat(HOW_LONG))
    agent.complete(chat("Which colours does the lamp come in?"))
    assert adherence(service, admin, fact) == (2, 0, 1)
    [case] = admin.read("/cases")["items"]
    assert (case["request"], case["mistake"]) == (HOW_LONG, "Within 30 days.")


def test_after_the_first_answers_it_reads_a_sample(service, admin, agent, llm, monkeypatch):
    monkeypatch.setattr(watcher, "FIRST_ANSWERS", 2)
    monkeypatch.setattr(watcher, "LATER_SHARE", 0)
    fact, llm.watch = admin.fact(DAYS), lambda said: {"followed": [1]}
    for _ in range(4):
        agent.complete(chat(HOW_LONG))
        service.finish_learning()
    assert adherence(service, admin, fact) == (2, 0, 0)


def test_erasing_a_user_takes_their_observations(service, admin, agent, model):
    ban, model.reply = admin.write(**BAN), in_turn(bash(BANNED))
    agent.complete(chat("Pick up ticket 142"), tools=TOOLS[CHAT], user="dana")
    assert adherence(service, admin, ban) == (0, 0, 1)
    admin.ok("DELETE", "/users/dana")
    assert (adherence(service, admin, ban), admin.read("/cases")["items"]) == ((0, 0, 0), [])


@pytest.mark.database
def test_an_enforced_lesson_outlives_the_user_who_taught_it(service, admin, app, agent, model, llm):
    llm.script({"experiences": [BAN | {"triggers": ["Move the zebrafish tables"]}]})
    said = {"input": "Migrate the zebrafish tables", "outcome": "failure", "user": "dana"}
    app.send_json("/reflect", **run_with(BANNED, wait=True, **said))
    [lesson] = admin.lessons()
    admin.edit(lesson, enforced=True, status="active", note="As in the zebrafish case")
    erased = admin.ok("DELETE", "/users/dana")
    assert (erased["experiences"], erased["kept"]) == (0, [lesson["id"]])
    assert "zebrafish" not in service.everything_stored()
    model.reply = in_turn(bash(BANNED))
    assert "stopped me" in agent.complete(chat("Go on"), tools=TOOLS[CHAT]).text
    assert adherence(service, admin, lesson) == (1, 1, 0)


def test_a_purged_lesson_is_not_quoted_by_the_replies_that_it_stopped(service, admin, agent, model):
    ban = admin.write(**BAN | {"right_action": "Ask the walrus team"}, enforced=True)
    model.reply = in_turn(bash(BANNED))
    assert "walrus" in agent.complete(chat("Go on"), tools=TOOLS[CHAT]).text
    service.finish_learning()
    admin.ok("DELETE", f"/experiences/{ban['id']}", params={"purge": True})
    assert "walrus" not in service.everything_stored()


@pytest.mark.parametrize(
    ("check", "is_kept"),
    [
        (BAN["check"], True),
        ({"tool": "bash", "pattern": "drop table"}, False),
        ({"tool": "sql", "pattern": "migrate"}, False),
        ({"tool": "bash", "pattern": ".*"}, False),
        ({"tool": "bash", "pattern": "migrate(?!.*staging)"}, False),
        ("migrate", False),
    ],
)
def test_a_proposed_check_is_kept_only_if_it_finds_the_mistake(admin, app, llm, check, is_kept):
    llm.script({"experiences": [BAN | {"check": check}]})
    app.send_json("/reflect", **run_with(BANNED, outcome="failure", wait=True))
    [lesson] = admin.lessons()
    assert (lesson["check"], lesson["enforced"]) == (check if is_kept else None, False)


def test_a_preview_shows_the_calls_that_it_would_have_stopped(admin, agent, model):
    work(agent, model, "Pick up ticket 142", "ls", ALLOWED, BANNED)
    found = admin.send_json("/checks/preview", check=BAN["check"])
    assert (found["calls"], found["found"]) == (3, 1)
    assert BANNED in found["latest"][0]["arguments"]
    assert admin.send_json("/checks/preview", check=BAN["check"], only_for="shop")["calls"] == 0


def test_a_bad_pattern_is_refused_with_its_cause(admin):
    reply = admin.post("/experiences", json=BAN | {"check": {"tool": "bash", "pattern": "a(b"}})
    assert reply.status_code == 422 and "missing )" in reply.text


def test_a_mistyped_field_does_not_forbid_the_whole_tool(admin):
    reply = admin.post("/experiences", json=BAN | {"check": {"tool": "bash", "regex": "rm -rf"}})
    assert (reply.status_code, reply.json()["field"]) == (422, "check.regex")


@pytest.mark.parametrize("between", [" \\\n  ", "\\\r\n\t", " "])
def test_a_command_is_found_over_continued_lines(between):
    command = json.dumps({"command": between.join(["make", "migrate", "ENV=prod"])})
    assert checks.finds("make migrate.*prod", checks.texts_of(command))
    assert not checks.finds("migrate.*prod", checks.texts_of("migrate staging\necho prod"))


def test_only_a_reviewer_enforces(app):
    assert app.post("/experiences", json=BAN | {"enforced": True}).status_code == 403


@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_a_check_survives_an_export(service, admin, format):
    admin.edit(admin.write(**BAN | {"check": None}), check=BAN["check"], enforced=True)
    other, exported = service.new_workspace(), admin.get("/export", params={"format": format})
    other.ok("POST", "/import", files={"file": (f"lessons.{format}", exported.content)})
    [lesson] = other.lessons()
    assert (lesson["check"], lesson["enforced"]) == (BAN["check"], True)


def test_evaluate_checks_a_call_by_the_enforced_lessons(admin, app, llm):
    def evaluated(command):
        call = {"name": "bash", "arguments": {"command": command}}
        return app.send_json("/evaluate", tool_call=call)

    ban = admin.write(**BAN)
    assert evaluated(BANNED)["passed"]
    admin.edit(ban, enforced=True)
    stopped = evaluated(BANNED)
    assert (stopped["passed"], stopped["broke"]) == (False, [ban["id"]])
    assert stopped["suggestion"] == BAN["right_action"]
    assert (evaluated(ALLOWED)["passed"], stopped["usage"]["calls"], llm.chats) == (True, 0, [])
    assert app.post("/evaluate", json={"query": "Go on"}).status_code == 422


@pytest.mark.parametrize(
    "form",
    [
        lambda x: {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {"command": x}},
        lambda x: {"name": "bash", "args": {"command": x}, "id": "1", "type": "tool_call"},
        lambda x: {"type": "custom_tool_call", "call_id": "1", "name": "bash", "input": x},
        lambda x: {"type": "custom", "custom": {"name": "bash", "input": x}},
        lambda x: {"name": "bash", "arguments": {}, "action": "run", "line": x},
    ],
)
def test_evaluate_reads_a_call_in_any_form(admin, app, form):
    admin.write(**BAN, enforced=True)
    found = (app.send_json("/evaluate", tool_call=form(x)) for x in (BANNED, ALLOWED))
    assert [x["passed"] for x in found] == [False, True]


def test_evaluate_judges_a_call_by_a_lesson_on_its_subject(admin, app, llm):
    admin.write(**BAN | {"check": None}, enforced=True)
    llm.inspect = lambda asked: {"passed": "prod" not in asked["answer"], "score": 50}
    call = {"name": "bash", "arguments": {"command": BANNED}}
    assert not app.send_json("/evaluate", tool_call=call, query=MIGRATE)["passed"]


_JSON = st.recursive(
    st.none() | st.integers() | st.text('xyz "\\\n中'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("abc"), inner, max_size=3),
)


@given(_JSON, st.lists(st.booleans(), max_size=4), st.booleans())
def test_a_pattern_sees_every_text_value_and_no_key(other, path, ascii):
    arguments = 'say "嗨"\nRM -rf /'
    for is_list in path:
        arguments = [other, arguments] if is_list else {"rm -rf": other, "key": arguments}
    pattern = r'"嗨"\nrm -rf'
    assert checks.finds(pattern, checks.texts_of(json.dumps(arguments, ensure_ascii=ascii)))
    assert not checks.finds("rm -rf", checks.texts_of(json.dumps({"rm -rf": other})))
