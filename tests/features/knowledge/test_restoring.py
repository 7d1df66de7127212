"""A restore does what it says."""

import pytest
import sqlalchemy as sa

from app.core.knowledge.models import Event
from tests.features.knowledge.test_replacing import PROBLEMS, policy, served_days
from tests.support.service import REFUND, REWORDED

NEWS, PAID = "Any news on my walrus money?", "Has it been paid?"


@pytest.fixture(autouse=True)
def no_model_adds_hints(admin):
    admin.rules(write_hints=False, selector="off")


def restore(client, lesson, version=1, **fields):
    return client.send_json(f"/experiences/{lesson['id']}/restore", version=version, **fields)


def refusal(client, lesson, version=1):
    reply = client.post(f"/experiences/{lesson['id']}/restore", json={"version": version})
    assert reply.status_code == 409
    return reply.json()["detail"]


def link(client, newer, older, kind="supersedes"):
    client.send_json(f"/experiences/{newer['id']}/links", kind=kind, other_id=older["id"])


def questions(client, lesson):
    return {x["text"]: x["kind"] for x in client.item(lesson)["triggers"]}


def remove_questions(client, lesson):
    for trigger in client.item(lesson)["triggers"]:
        client.ok("DELETE", f"/experiences/{lesson['id']}/triggers/{trigger['id']}")


def test_only_the_wording_comes_back_if_that_is_asked_for(service, admin):
    lesson = admin.write(tool="get_refund_status", parameters={"full": True}, triggers=[NEWS])
    rest = {"domain": "shop", "scene": "other", "guards": ["pay"], "only_for": "shop"}
    rest |= {"confidence": 0.7, "source_query": "Money?", "status": "archived"}
    wording = {"right_action": "Call ask_bank", "tool": "ask_bank", "parameters": None}
    edited = admin.edit(lesson, expires_at="2098-01-01", **rest, **wording)
    remove_questions(admin, lesson)

    restored = restore(admin, lesson, wording_only=True)
    assert {x: restored[x] for x in wording} == {x: lesson[x] for x in wording}
    assert {x: restored[x] for x in rest} == rest
    assert (restored["expires_at"], restored["triggers"]) == (edited["expires_at"], [])


@pytest.mark.database
def test_example_questions_become_those_of_the_version_in_both_directions(admin):
    lesson = admin.write(triggers=[NEWS], counter_examples=["Lend me a pound"])
    first = questions(admin, lesson)
    remove_questions(admin, lesson)
    admin.send_json(f"/experiences/{lesson['id']}/triggers", text=PAID)
    later = admin.item(lesson)["version"]
    restore(admin, lesson)
    assert (questions(admin, lesson), len(admin.lessons(q="walrus"))) == (first, 1)
    restore(admin, lesson, later)
    assert questions(admin, lesson) == {PAID: "written"}
    assert "walrus" not in admin.get("/export").text


def test_a_question_that_was_turned_into_a_counter_example_finds_it_again(admin):
    lesson = admin.write(triggers=[NEWS])
    admin.send_json(f"/experiences/{lesson['id']}/triggers", text=NEWS, kind="counter")
    assert admin.found(NEWS) == []
    restore(admin, lesson)
    assert admin.found(NEWS) == [lesson["id"]]


@pytest.mark.database
def test_what_a_run_taught_outlasts_a_restore_but_not_its_erasure(service, admin):
    lesson, asked = admin.write(), "When will the refund for my walrus arrive?"
    admin.retrieve(asked, run_id="r")
    admin.send_json("/feedback", run_id="r", outcome="success", adopted=[lesson["id"]])
    taught = admin.item(lesson)["version"]
    restore(admin, lesson)
    assert questions(admin, lesson) == {asked: "learned"}
    remove_questions(admin, lesson)
    admin.ok("DELETE", "/runs/r")
    assert "refund for my walrus" not in service.everything_stored()
    restore(admin, lesson, taught)
    assert questions(admin, lesson) == {}


def test_a_purged_lesson_leaves_no_words_among_its_keepers_removed_questions(service, admin):
    keeper, copy = admin.write(), admin.write(**REWORDED, triggers=["Is my narwhal paid for?"])
    link(admin, keeper, copy, "merge")
    remove_questions(admin, keeper)
    admin.ok("DELETE", f"/experiences/{copy['id']}", params={"purge": True})
    assert "my narwhal" not in service.everything_stored()


def test_a_question_that_an_earlier_release_removed_is_said_to_be_gone(service, admin):
    lesson = admin.write(triggers=[NEWS])
    remove_questions(admin, lesson)
    service.sql(sa.update(Event).where(Event.item_id == lesson["id"]).values(removed_triggers=None))
    assert "no longer kept" in refusal(admin, lesson)


def test_a_superseded_lesson_takes_its_place_back_and_can_lose_it_again(admin, app):
    old, new = policy(admin, 7), policy(admin, 15, PROBLEMS[1])
    link(admin, new, old)
    restore(admin, old)
    assert (served_days(app), admin.item(new)["status"], admin.queue()) == ([7], "rejected", [])
    restore(admin, new)
    assert (served_days(app), admin.queue()) == ([15], [])


def test_a_fact_takes_its_place_back_from_the_last_of_its_successors(admin):
    first, second, third = (admin.fact(f"We close at {hour}") for hour in (5, 6, 7))
    link(admin, second, first)
    link(admin, third, second)
    restore(admin, first)
    assert admin.facts_for() == ["We close at 5"]


def test_one_that_was_merged_away_is_served_beside_its_keeper(admin):
    old, new = admin.write(), admin.write(**REWORDED)
    link(admin, new, old, "merge")
    restore(admin, old)
    assert sorted(admin.found()) == [old["id"], new["id"]]
    assert REFUND["problem"] not in questions(admin, new)


def test_one_apps_version_comes_back_for_that_app_alone(admin, app):
    old, new = admin.fact("We close at 5", only_for="desk"), admin.fact("We close at 6")
    link(admin, new, old)
    restore(admin, old)
    desk = admin.colleague("app", "desk")
    assert (desk.facts_for(), app.facts_for()) == (["We close at 5"], ["We close at 6"])


def test_going_back_to_before_a_replacement_reopens_it_and_never_serves_both(admin, app):
    old, new = policy(admin, 7), policy(admin, 15, PROBLEMS[1])
    link(admin, new, old)
    restore(admin, new)
    assert (admin.item(old)["status"], served_days(app)) == ("active", [15])
    admin.send_json(f"/review/{admin.queue()[0]['id']}", decision="reject")
    assert served_days(app) == [7]


def test_a_version_whose_date_has_passed_waits_and_displaces_nothing(service, admin):
    old = admin.example("When do you close?", "At 5.", expires_at="2098-01-01")
    new = admin.example("When do you close?", "At 6.")
    first = (Event.item_id == old["id"]) & (Event.version == 1)
    [(then,)] = service.sql(sa.select(Event.after).where(first))
    passed = then | {"expires_at": "2020-01-01T00:00:00+00:00"}
    service.sql(sa.update(Event).where(first).values(after=passed))
    assert [x["code"] for x in restore(admin, old)["reasons"]] == ["expired", "conflict"]
    assert admin.item(new)["status"] == "active"
