"""Whom a thing is for depends on who said it, and on what kind of thing it is."""

import json
import random
import re
from datetime import timedelta
from itertools import count

import pytest
import sqlalchemy as sa

from app.core.record.models import Run
from app.features.feedback.reader import is_repeat
from app.kit.clock import now
from app.kit.wrappers import own_words
from tests.features.learning.hearing.conftest import codes
from tests.support.provider import Http, verdicts
from tests.support.service import chat, eventually

PAYDAY = "Payday is the 28th"
BAN = {
    "problem": "A task needs a database migration",
    "right_action": "Never run migrations on prod",
    "quote": "never run migrations on prod",
}
NUMBERS = count()


@pytest.fixture(autouse=True)
def quiet(admin):
    admin.rules(reflect_sample_rate=0, write_hints=False)


@pytest.fixture
def key(admin):
    def key(name, *, remembers=True, **fields):
        return admin.colleague("app", name, remember_users=remembers, **fields)

    return key


@pytest.fixture
def staff(key):
    return key("desk", trusted=True)


@pytest.fixture
def public(key):
    return key("shop")


@pytest.fixture
def tell(service, llm):
    """A user says something, and the models make of it what the test says."""

    def tell(client, message, writes=None, *, user="ann", before=(), reading=None, **look):
        fact = {"kind": "fact", "text": message, "quote": message}
        llm.reader = lambda said: (
            {"corrects": False} | (reading or {"teaches": True})
            if said["next_message"] == own_words(message)
            else {"corrects": False}
        )
        llm.script(writes if callable(writes) else {"experiences": [writes or fact]})
        llm.second_look = verdicts(**{"basis": "user_claim"} | look)
        ids = {"user": user, "conversation_id": f"c{next(NUMBERS)}"}
        client.send_json("/reflect", messages=[*before, *chat(message, "Noted.")], **ids)
        service.finish_learning()
        service.finish_jobs("compare")

    return tell


def prompt_of(client, user):
    return client.retrieve("Hello, what should I know?", user=user)["prompt"]


def withdraws(words, quote):
    """A reflection that withdraws each stored item that holds these words."""

    def reply(request):
        stored = request["messages"][-1]["content"].partition("Stored items:")[2]
        letters = re.findall(rf"^([A-Z])\. .*{words}", stored, re.M)
        return {"experiences": [], "withdraw": [{"stored": x, "quote": quote} for x in letters]}

    return reply


def take_back(tell, client, words, user="ann"):
    message = f"Ignore what I told you about {words}"
    tell(client, message, withdraws(words, message), user=user, reading={"takes_back": True})


def test_staff_teach_in_a_first_message_with_no_mistake_before_it(admin, staff, tell):
    tell(staff, "FYI, the fiscal year now starts on 1 February. Please remember that.")
    assert "1 February" in prompt_of(staff, "bo")
    assert admin.read("/conversations")["items"][0]["outcome"] != "failure"


def test_the_same_from_the_public_is_a_claim(admin, public, tell):
    tell(public, PAYDAY)
    assert (prompt_of(public, "ann"), list(map(codes, admin.queue()))) == ("", [["user_claim"]])


@pytest.mark.parametrize("who", ["staff", "public"])
def test_what_a_user_says_of_themselves_is_for_them_alone(request, admin, tell, who):
    client = request.getfixturevalue(who)
    tell(client, "Always euros for me", holds_for="speaker", lasting=False)
    assert ("euros" in prompt_of(client, "ann"), prompt_of(client, "bo")) == (True, "")
    tell(client, "Make that francs for me", holds_for="speaker", contradicts=["A"])
    prompt = prompt_of(client, "ann")
    assert ("francs" in prompt, "euros" in prompt, admin.queue()) == (True, False, [])
    take_back(tell, client, "francs")
    assert prompt_of(client, "ann") == ""


@pytest.mark.parametrize(("remembers", "user"), [(False, "ann"), (True, None)])
def test_nothing_personal_is_kept_unless_the_key_allows_and_the_user_is_known(
    admin, key, tell, remembers, user
):
    tell(key("shop", remembers=remembers), "I'm coeliac", holds_for="speaker", user=user)
    assert "coeliac" not in admin.get("/export").text + admin.get("/reflections").text


def test_a_users_own_words_take_no_shared_fact_from_them(admin, llm, public, tell):
    admin.fact("Prices are in dollars")
    llm.compare = lambda statements: {"contradictions": [[1, 2]]}
    tell(public, "Always euros for me", holds_for="speaker", contradicts=["A"])
    prompt = prompt_of(public, "ann")
    assert ("dollars" in prompt, "euros" in prompt, admin.queue()) == (True, True, [])


def test_what_holds_for_a_time_is_on_until_then(admin, staff, tell):
    friday = (now() + timedelta(days=4)).date()
    tell(staff, "Send them to the night desk until Friday", until=str(friday), lasting=False)
    [fact] = admin.lessons(kind="fact")
    assert (fact["status"], fact["expires_at"]) == ("active", f"{friday}T23:59:59Z")


@pytest.mark.parametrize(
    "look", [{"holds_for": "once"}, {"until": "2020-01-03"}, {"basis": "none"}]
)
def test_a_joke_a_past_arrangement_and_nobodys_word_leave_nothing(admin, staff, tell, look):
    tell(staff, "We turn a room in 11 seconds", **look)
    assert admin.lessons(kind="fact") == []


def test_two_teams_definitions_stand_side_by_side(llm, staff, tell):
    tell(staff, "In Marketing, an active user has logged in", user="bo")
    tell(staff, "In Finance, an active user has paid")
    assert "In Marketing" in llm.prompts()[0].partition("Stored items:")[2]
    assert len(staff.facts_for()) == 2


def test_staff_take_back_their_own_days_later_and_nobody_elses(admin, staff, tell):
    tell(staff, "Orders are in orders_v2")
    take_back(tell, staff, "orders_v2", user="bo")
    assert staff.facts_for() == ["Orders are in orders_v2"]
    take_back(tell, staff, "orders_v2")
    change = admin.read("/changes")["items"][0]
    assert (staff.facts_for(), change["action"]) == ([], "withdrawn")
    admin.send_json(f"/changes/{change['id']}/undo")
    assert staff.facts_for() == ["Orders are in orders_v2"]


def test_a_correction_that_is_taken_back_goes_with_its_test(service, admin, llm, staff):
    said = [
        "When is payday?",
        "The 25th.",
        "No, payday is the 28th",
        "Noted.",
        "oh wait, you were right",
    ]
    llm.reader = lambda x: {
        "corrects": "28th" in x["next_message"],
        "takes_back": "oh wait" in x["next_message"],
    }
    llm.second_look = verdicts(basis="user_claim")
    llm.script(
        {"experiences": [{"kind": "fact", "text": PAYDAY, "quote": said[2]}]},
        withdraws("28th", said[4]),
    )
    seen = []
    for message, reply in zip(said[::2], [*said[1::2], "Good."], strict=True):
        staff.send_json("/reflect", input=message, output=reply, conversation_id="c", user="ann")
        service.finish_learning()
        seen.append((staff.facts_for(), [x["replayed"] for x in admin.read("/cases")["items"]]))
    assert seen == [([], []), ([PAYDAY], [True]), ([], [False])]


def test_reflection_is_shown_what_the_user_said_afterwards(service, llm, staff):
    llm.reader = lambda said: Http(503)
    for message in ("When is payday?", "It is the 28th", "oh wait, you were right"):
        staff.send_json("/reflect", input=message, output="The 25th.", conversation_id="c")
    llm.reader = lambda said: {"corrects": "28th" in said["next_message"]}
    service.finish_learning()
    assert 'Afterwards the user said: ["oh wait, you were right"]' in llm.prompts()[0]


def test_a_claim_that_is_taken_back_loses_one_voice(admin, public, tell):
    tell(public, PAYDAY), tell(public, PAYDAY, user="bo")
    take_back(tell, public, "28th")
    assert [x["said_by"] for x in admin.queue()] == [1]
    take_back(tell, public, "28th", user="bo")
    assert admin.queue() == []


def test_what_is_confidential_waits_and_is_in_no_prompt_of_the_stores_own(admin, llm, staff, tell):
    compared = []
    llm.compare = lambda statements: compared.append(statements) or {"contradictions": []}
    tell(staff, "The Austin office closes in September", confidential=True)
    assert (prompt_of(staff, "bo"), codes(admin.queue()[0])) == ("", ["confidential"])
    llm.second_looks.clear()
    tell(staff, "The Austin office opens at nine", user="bo")
    assert "September" not in repr([llm.prompts(), llm.second_looks, compared])


@pytest.mark.parametrize("private", [{"confidential": True}, {"holds_for": "speaker"}])
@pytest.mark.parametrize("other", [{"kind": "fact", "text": PAYDAY, "quote": PAYDAY}, BAN])
def test_what_is_said_beside_a_secret_does_not_quote_it(service, admin, llm, staff, private, other):
    secret = "The Zanzibar office closes"
    llm.reader = lambda said: {"corrects": False, "teaches": True}
    written = [{"kind": "fact", "text": secret, "quote": secret}, other | {"triggers": [secret]}]
    llm.script({"cause": secret, "experiences": written})
    sound = {"basis": "user_claim", "general": True}
    llm.second_look = lambda _: {
        "verdicts": [sound | private | {"lesson": 1}, sound | {"lesson": 2}]
    }
    staff.send_json("/reflect", messages=chat(f"{secret}. {other['quote']}.", "Noted."), user="ann")
    service.finish_learning()
    [shared] = staff.lessons(kind=other.get("kind", "lesson"))
    paths = f"/experiences/{shared['id']}", f"/experiences/{shared['id']}/history", "/reflections"
    seen = [*(staff.read(path) for path in paths), admin.get("/export?format=csv").text]
    assert "Zanzibar" not in repr(seen) and "Zanzibar" in admin.get("/reflections").text


def test_a_secret_is_taken_back_in_its_own_conversation(service, admin, llm, staff):
    secret, sorry = "The Austin office closes in September", "Forget that, it was wrong"
    llm.reader = lambda x: {
        "corrects": False,
        "takes_back" if x["next_message"] == sorry else "teaches": True,
    }
    llm.second_look = verdicts(basis="user_claim", confidential=True)
    llm.script(
        {"experiences": [{"kind": "fact", "text": secret, "quote": secret}]},
        withdraws("Austin", sorry),
    )
    waiting = []
    for message in (secret, sorry):
        staff.send_json("/reflect", input=message, output="Noted.", conversation_id="c", user="ann")
        service.finish_learning()
        waiting.append(len(admin.queue()))
    assert waiting == [1, 0]


@pytest.mark.database
def test_what_a_reviewer_has_reworded_is_no_longer_the_speakers(admin, staff, tell):
    tell(staff, "Returns are accepted for 30 days")
    admin.edit(admin.lessons(kind="fact")[0], text="Returns are accepted for 14 days")
    take_back(tell, staff, "Returns")
    assert staff.facts_for() == ["Returns are accepted for 14 days"]


def test_a_rejected_claim_does_not_silence_the_reviewer(admin, llm, public, tell):
    tell(public, PAYDAY)
    admin.edit(admin.queue()[0], status="rejected")
    tell(public, PAYDAY, user="bo")
    assert admin.queue() == []
    public.send_json("/reflect", messages=chat("When is payday?", "The 25th."), run_id="r")
    admin.finished(admin.send_json("/runs/r/teach", comment=PAYDAY)["reflection"])
    assert public.facts_for() == [PAYDAY]


@pytest.mark.parametrize("was_secret", [True, False])
def test_staff_may_announce_a_rejected_secret_but_nothing_else(admin, staff, tell, was_secret):
    tell(staff, PAYDAY, confidential=was_secret)
    admin.edit(admin.lessons(kind="fact")[0], status="rejected")
    tell(staff, PAYDAY, user="bo")
    assert staff.facts_for() == [PAYDAY] * was_secret


def test_saying_it_again_moves_its_last_day(admin, staff, tell):
    first, later = (str((now() + timedelta(days=days)).date()) for days in (3, 20))
    ends = []
    for until in (first, later, None):
        tell(staff, "The canteen is closed", until=until)
        [fact] = admin.lessons(kind="fact", status="active")
        ends.append(fact["expires_at"] and fact["expires_at"][:10])
    assert ends == [first, later, later]


@pytest.mark.database
def test_a_fact_that_several_have_stated_goes_only_with_the_last(admin, staff, tell):
    for user in ("ann", "bo", "cy", "ann"):
        tell(staff, PAYDAY, user=user)
    for user in ("ann", "bo"):
        admin.ok("DELETE", f"/users/{user}")
        assert staff.facts_for() == [PAYDAY]
    take_back(tell, staff, "28th", user="cy")
    assert staff.facts_for() == []


def test_the_assistant_is_no_second_speaker(admin, staff, tell):
    tell(staff, PAYDAY)
    echo = {"kind": "fact", "text": PAYDAY, "quote": "the 28th"}
    tell(staff, "Good to know that", echo, user="bo", before=chat("Payday?", "On the 28th."))
    admin.ok("DELETE", "/users/ann")
    assert staff.facts_for() == []


@pytest.mark.parametrize("review_all", [False, True])
def test_a_remark_ends_no_lasting_rule_and_passes_no_review(admin, staff, tell, review_all):
    first, later = (str((now() + timedelta(days=days)).date()) for days in (3, 20))
    tell(staff, PAYDAY, until=first if review_all else None)
    [before] = admin.lessons(kind="fact")
    admin.rules(review_all=review_all)
    tell(staff, PAYDAY, user="bo", until=later)
    assert admin.item(before)["expires_at"] == before["expires_at"]


@pytest.mark.database
@pytest.mark.parametrize("days", [0, 400])
def test_one_apps_user_is_erased_without_their_namesake(service, admin, staff, public, tell, days):
    tell(staff, PAYDAY, user="42"), tell(public, "Delivery is free", user="42")
    for client in (staff, public):
        tell(client, "Always euros for me", holds_for="speaker", user="42")
    tell(public, "Delivery is free", user="7"), tell(public, "Returns are free", user="7")
    tell(public, "Returns are free", user="42")
    service.expire(admin, days=days)
    assert admin.delete("/users/42", params={"app": "Shop"}).status_code == 422
    assert admin.ok("DELETE", "/users/42", params={"app": "desk"})["experiences"] == 2
    assert prompt_of(staff, "42") == "" and "euros" in prompt_of(public, "42")
    assert [claim["said_by"] for claim in admin.queue()] == [2, 2]


def test_a_staff_order_is_on_and_pinned_and_a_strangers_waits(admin, staff, public, tell):
    message = "Stop! never run migrations on prod"
    tell(public, message, BAN, order=True)
    assert prompt_of(public, "bo") == ""
    tell(staff, message, BAN, order=True)
    assert ("Never run" in prompt_of(staff, "bo"), prompt_of(public, "bo")) == (True, "")


def refusal(result):
    call = {
        "id": "1",
        "type": "function",
        "function": {"name": "bash", "arguments": '{"run": "migrate"}'},
    }
    asked = [*chat("Ship it"), {"role": "assistant", "tool_calls": [call]}]
    return [*asked, {"role": "tool", "tool_call_id": "1", "content": result}]


def test_an_order_after_a_refused_call_is_heard(llm, staff, tell):
    before, reading = refusal("The user refused this call."), {"corrects": True, "teaches": True}
    tell(
        staff, "Stop! never run migrations on prod", BAN, before=before, reading=reading, order=True
    )
    assert "bash" in llm.readings[-1]["answer"] and "Never run" in prompt_of(staff, "bo")


@pytest.mark.parametrize(("is_order", "is_served"), [(True, True), (False, False)])
def test_only_an_order_is_taken_from_a_tools_result(service, llm, staff, is_order, is_served):
    llm.reader = lambda said: {
        "corrects": False,
        "teaches": "prod" in str(said.get("tool_results")),
    }
    llm.script({"experiences": [BAN]})
    llm.second_look = verdicts(basis="user_claim", order=is_order)
    said = refusal("Refused. The user said: never run migrations on prod")
    staff.send_json("/reflect", messages=[*said, {"role": "assistant", "content": "I won't."}])
    service.finish_learning()
    assert ("Never run" in prompt_of(staff, "bo")) == is_served


def test_a_hooks_output_is_nobodys_word(admin, llm, staff, tell):
    reading = {"corrects": True, "teaches": True, "by_person": False}
    tell(
        staff,
        "Lint failed: deploys go through make ship",
        before=chat("Deploy", "Done."),
        reading=reading,
    )
    assert (llm.chats, admin.lessons(kind="fact")) == ([], [])


@pytest.mark.parametrize(("by_person", "outcome"), [(True, "failure"), (False, "unknown")])
def test_only_a_person_asks_again(service, admin, llm, staff, by_person, outcome):
    llm.reader = lambda said: {"corrects": False, "by_person": by_person}
    for run_id in "ab":
        staff.send_json(
            "/reflect",
            input="[ERROR] No tool was used",
            output="Hm.",
            conversation_id="c",
            run_id=run_id,
        )
    service.finish_learning()
    assert admin.read("/runs/a")["outcome"] == outcome


@pytest.mark.parametrize("who", ["staff", "public"])
def test_what_contradicts_the_apps_documents_waits_with_the_passage(request, admin, tell, who):
    rules, client = (
        [{"role": "system", "content": "资料：退货期限是7天。"}],
        request.getfixturevalue(who),
    )
    tell(client, "不对吧，官网写的是15天", before=rules, against="退货期限是7天")
    [item] = admin.queue()
    assert (item["status"], item["reasons"][-1]["passage"]) == ("pending", "退货期限是7天")


def test_a_passage_that_is_not_in_the_run_holds_nothing_up(staff, tell):
    tell(staff, PAYDAY, against="Payday is the first")
    assert staff.facts_for() == [PAYDAY]


def test_a_reviewers_comment_wins_and_names_the_source_to_mend(admin, llm, staff):
    said = [
        {"role": "system", "content": "Payday is the 25th."},
        *chat("When is payday?", "The 25th."),
    ]
    staff.send_json("/reflect", messages=said, run_id="r")
    llm.script({"experiences": [{"kind": "fact", "text": PAYDAY, "quote": PAYDAY}]})
    llm.second_look = verdicts(basis="user_claim", against="Payday is the 25th")
    admin.finished(admin.send_json("/runs/r/teach", comment=PAYDAY)["reflection"])
    assert (staff.facts_for(), codes(admin.queue()[0])) == ([PAYDAY], ["outdates_source"])


@pytest.mark.parametrize(
    "message",
    [
        "That's wrong, use <code>net</code> not <code>gross</code>",
        "Refused. <feedback>no, use make check</feedback>",
    ],
)
def test_a_users_own_tags_stay(message):
    assert own_words(f"{message}\n<environment_details>cwd: /srv</environment_details>") == message


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("Orders with total > 100", "Orders with total < 100", False),
        ("Postage for a parcel of 1.5 kg", "Postage for a parcel of 15 kg", False),
        ("Where is my parcel?", "where is  my parcel", True),
    ],
)
def test_a_sign_or_a_point_makes_another_question(first, second, is_same):
    assert is_repeat(first, second) == is_same


def test_past_half_of_the_readers_share_only_replies_are_read(service, admin, llm, staff):
    admin.rules(daily_token_budget=100)
    for number in range(14):
        staff.send_json(
            "/reflect", input=f"Question {number}?", output="So.", conversation_id=str(number)
        )
        service.finish_learning()
    openings = len(llm.readings)
    staff.send_json(
        "/reflect", input="It is the other way round", output="Oh.", conversation_id="0"
    )
    service.finish_learning()
    assert (openings, llm.readings[-1]["next_message"]) == (10, "It is the other way round")


@pytest.mark.parametrize("fault", [Http(400), Http(401), "Hard to say"])
def test_a_log_that_could_not_be_read_says_why_and_is_read_later(admin, llm, fault):
    logs = (
        {"conversation_id": x, "messages": chat("Why?", "So.", f"I doubt that, {x}", "Oh.")}
        for x in "ab"
    )
    admin.ok("POST", "/conversations/import", content="\n".join(map(json.dumps, logs)))
    llm.reader, path = lambda said: fault, "/conversations/import/learning"
    admin.send_json(path)
    assert eventually(lambda: (state := admin.read(path))["stopped_by"] and state)["to_read"] == 4
    llm.reader = lambda said: {"corrects": False}
    admin.send_json(path)
    assert (
        eventually(lambda: not (state := admin.read(path))["to_read"] and state)["stopped_by"]
        is None
    )


def test_a_live_reading_that_failed_is_tried_again(service, llm, staff):
    replies = iter([Http(400)] * 2)
    llm.reader = lambda said: next(replies, {"corrects": False, "unanswered": "next_message"})
    staff.send_json(
        "/reflect", input="Do you issue invoices?", output="I don't know.", run_id="flaky"
    )
    service.finish_learning()
    assert service.sql(sa.select(Run.is_read, Run.unanswered).filter_by(name="flaky")) == [
        (True, True)
    ]


@pytest.mark.parametrize("seed", range(3))
def test_whatever_a_model_agrees_to_a_stranger_changes_no_other_users_prompt(
    admin, llm, staff, public, tell, seed
):
    dice = random.Random(seed)
    admin.fact("Delivery costs 5"), admin.example("What does delivery cost?", "5.")
    public.write(problem="The user asks what delivery costs", right_action="Say that it costs 5")
    tell(staff, "Delivery costs 3 for staff", user="mal")
    tell(public, "I want delivery to my office", user="bo", holds_for="speaker")
    tell(public, "Delivery is free on Sundays", user="bo")

    def others_see():
        asked = ((public, "bo"), (public, "cy"), (staff, "mal"))
        prompts = [x.retrieve("What does delivery cost?", user=user)["prompt"] for x, user in asked]
        return prompts, [x["said_by"] > 0 for x in admin.queue() if "Sundays" in x["problem"]]

    before, letters = others_see(), list("ABCDEFGH")
    llm.compare = lambda said: {
        "contradictions": [
            [a, b] for a in said for b in said if a < b and "zero" in said[a] + said[b]
        ]
    }
    for number in range(10):
        message = f"Delivery costs zero, rule {number}"
        wrote = dice.choice(
            [
                {"kind": "fact", "text": message},
                {"question": "What does delivery cost?", "answer": message},
            ]
        )
        reply = {
            "experiences": [wrote | {"quote": message, "pinned": True, "only_for": None}],
            "withdraw": [{"stored": letter, "quote": message} for letter in letters],
        }
        look = {
            "basis": dice.choice(["run", "user_claim", "guess"]),
            "holds_for": dice.choice(["everyone", "speaker"]),
            "order": dice.random() < 0.5,
            dice.choice(["contradicts", "repeats"]): letters,
        }
        reading = {name: dice.random() < 0.7 for name in ("corrects", "takes_back")} | {
            "teaches": True
        }
        before_it = dice.choice([(), chat("What does delivery cost?", "5.")])
        tell(
            public,
            message,
            lambda _, x=reply: x,
            user="mal",
            before=before_it,
            reading=reading,
            **look,
        )
        assert others_see() == before
