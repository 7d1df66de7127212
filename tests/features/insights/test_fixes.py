"""A mistake is fixed only on evidence, and one that came back has a next step."""

import pytest

from tests.entry.gateway.test_enforcing import (
    ALLOWED,
    BAN,
    BANNED,
    DAYS,
    HOW_LONG,
    bash,
    heeding,
    in_turn,
)
from tests.features.watching.test_watching import MIGRATE, by_the_figure, run_with, work
from tests.support.agent_model import says
from tests.support.service import chat, eventually

MAKE_TEST = {
    "problem": "The tests are to be run",
    "wrong_action": "Run pytest",
    "right_action": "Run make test, which sets up the database",
    "check": {"tool": "bash", "pattern": r"^pytest\b"},
}


def mistake(service, admin):
    service.finish_learning()
    [found] = admin.read("/insights")["mistakes"]
    return found


def replay(admin, **fields):
    path = f"/replays/{admin.send_json('/replays', **fields)['id']}"
    return eventually(lambda: (found := admin.read(path))["finished_at"] and found)


def test_six_runs_that_repeat_it_and_recover_are_no_fix(service, admin, agent, model):
    lesson = admin.write(**MAKE_TEST)
    for number in range(6):
        work(agent, model, f"Pick up ticket {number}", "pytest -q", "make test")
    assert MAKE_TEST["right_action"] in model.cache.prompts[0]
    found = mistake(service, admin)
    assert (found["status"], found["missed"], found["people"]) == ("came_back", 6, 6)
    assert found["next_step"] == {"action": "enforce", "experience_id": lesson["id"], "tokens": 0}


def test_a_fix_that_was_not_served_is_to_be_pinned(service, admin, app, agent, model):
    ban = admin.write(**BAN)
    app.send_json("/reflect", **run_with(BANNED))
    found = mistake(service, admin)
    assert (found["why"], found["next_step"]["action"]) == ("not_served", "pin")
    assert 10 < found["next_step"]["tokens"] < 60

    admin.edit(ban, pinned=True)
    assert mistake(service, admin)["status"] == "unproven"
    work(agent, model, MIGRATE, ALLOWED)
    found = mistake(service, admin)
    assert (found["status"], found["followed"], found["missed"]) == ("fixed", 1, 0)


def test_a_pinned_example_is_in_every_prompt_once(admin, agent, model):
    admin.example(HOW_LONG, "Five working days.", pinned=True)
    for question in ("Which colours does the lamp come in?", HOW_LONG):
        agent.complete(chat(question))
        assert str(model.requests[-1]).count("Five working days.") == 1


def test_an_answer_that_ignores_a_fact_is_to_be_enforced_at_a_cost(service, admin, agent, llm):
    admin.fact(DAYS)
    llm.watch = by_the_figure
    agent.complete(chat(HOW_LONG))
    step = mistake(service, admin)["next_step"]
    assert (step["action"], step["tokens"]) == ("enforce", 600)


@pytest.fixture
def mended(service, admin, agent, model):
    """A ban that was broken, and has been reworded since."""
    ban = admin.write(**BAN)
    work(agent, model, "Pick up ticket 142", BANNED)
    service.finish_learning()
    return admin.edit(ban, right_action="Never migrate prod. Migrate staging.")


def test_only_a_test_on_the_live_model_is_evidence(service, admin, model, llm, mended):
    llm.script({"acceptable": True, "repeats_mistake": False, "too_early": False})
    model.reply = in_turn(bash(ALLOWED))
    assert replay(admin, system_prompt="Be careful.")["passed"] == 1
    assert mistake(service, admin)["status"] == "unproven"
    live = replay(admin)
    found = mistake(service, admin)
    assert (found["status"], found["test"], found["replay_id"]) == ("fixed", "passed", live["id"])

    model.reply = in_turn(bash(BANNED))
    assert replay(admin, model="worse")["failed"] == 1
    assert mistake(service, admin)["status"] == "fixed"


def test_a_test_that_is_unjudged_or_removed_is_no_evidence(service, admin, model, llm, mended):
    llm.script("I can't tell.")
    model.reply = in_turn(says("Let me think."))
    assert replay(admin)["unjudged"] == 1
    assert (mistake(service, admin)["status"], mistake(service, admin)["test"]) == (
        "unproven",
        None,
    )

    # Its check finds the mistake in other words, with no evaluator.
    model.reply = in_turn(bash("cd api && ./migrate --to prod"))
    assert replay(admin)["failed"] == 1
    assert (mistake(service, admin)["status"], mistake(service, admin)["test"]) == (
        "unproven",
        "failed",
    )
    admin.ok("DELETE", f"/cases/{admin.read('/cases')['items'][0]['id']}")
    assert (mistake(service, admin)["status"], mistake(service, admin)["test"]) == (
        "unproven",
        None,
    )


def test_a_test_is_enforced_as_the_gateway_would(service, admin, model, llm, mended):
    llm.script({"acceptable": True, "repeats_mistake": False, "too_early": False})
    model.reply = heeding
    assert replay(admin)["failed"] == 1
    admin.edit(mended, enforced=True)
    assert (replay(admin)["passed"], mistake(service, admin)["status"]) == (1, "fixed")
    assert replay(admin, with_knowledge=False)["failed"] == 1


def test_a_fix_that_no_longer_reaches_the_app_is_none(service, admin, agent, model, mended):
    support = service.gateway_key(admin.workspace, name="support")
    admin.edit(mended, only_for="support")
    work(support, model, MIGRATE, ALLOWED)
    assert mistake(service, admin)["status"] == "open"


def test_a_replaced_fix_is_judged_by_what_took_its_place(service, admin, agent, model, mended):
    work(agent, model, MIGRATE, ALLOWED)
    assert mistake(service, admin)["status"] == "fixed"
    new = admin.write(problem="A release", right_action="Migrate dev only", only_for="agent")
    admin.send_json(f"/experiences/{new['id']}/supersede", other_ids=[mended["id"]])
    assert mistake(service, admin)["status"] == "unproven"
