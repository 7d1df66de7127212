"""What an app's system prompts mean for its knowledge."""

import uuid

import pytest
import sqlalchemy as sa

from app.core.knowledge.models import Item
from tests.support.agent_model import says
from tests.support.provider import Http
from tests.support.service import REFUND_QUESTION, chat, eventually

HR = "You are the HR assistant of Acme.\nAnswer in one sentence."
OLD, NEW = "Annual leave is 30 days", "Annual leave is 25 days."
QUESTIONS = ["Where can I park?", "When is payday?", "Who repairs laptops?"]
CLASSIFIER = "Sort the message into billing, shipping or other.\nReply with the label alone."
ANSWERER = "You are the shop's assistant.\nBe warm and brief.\nNever promise a discount."
EXTRACTOR = "Extract the order's fields as JSON.\nUse null for what is missing."
RIGHT = "In five working days."


def under(system, *said):
    return [{"role": "system", "content": system}, *chat(*said)]


def report(app, system, *said, run=None, user=None):
    run = run or uuid.uuid4().hex
    app.send_json("/reflect", messages=under(system, *said), run_id=run, user=user)
    return f"/runs/{run}/teach"


def traffic(app, system, user=None, questions=QUESTIONS):
    for n, question in enumerate(questions):
        prompt = system(n) if callable(system) else system
        report(app, prompt, question, "Ask the front desk.", user=user or uuid.uuid4().hex)


def check(service):
    service.finish_jobs("instructions")
    service.make_due("instructions")
    service.finish_jobs("instructions")


def examples(client, system, question=REFUND_QUESTION):
    found = client.send_json("/retrieve", messages=under(system, question))
    return [example["answer"] for example in found["examples"]]


def reasons(admin):
    return [(x["code"], x.get("passage")) for item in admin.queue() for x in item["reasons"]]


@pytest.fixture
def asked(admin, app, llm):
    """What the model was asked. It says that 25 days overrule 30, and repeat 25."""
    prompts = []

    def overrule(fields):
        prompts.append(fields)
        lines = [n for n, line in fields["new_lines"].items() if "25 days" in line]
        return {
            key: [[n, line] for n, x in fields["items"].items() if words in x for line in lines]
            for key, words in (("overruled", "30 days"), ("repeated", "25 days"))
        }

    llm.overrule = overrule
    admin.rules(reflect_sample_rate=0)
    traffic(app, HR)
    return prompts


@pytest.mark.database
def test_the_owners_newer_line_wins_once_and_can_be_undone(service, admin, app, asked):
    admin.fact(OLD, only_for="shop")
    traffic(app, lambda n: f"{HR}\n{NEW}\nThe user is {['Ann', 'Bob', 'Cy'][n]}.")
    check(service)
    assert (app.facts_for(), reasons(admin)) == ([], [("app_overrules", NEW)])
    assert [list(x["new_lines"].values()) for x in asked] == [[NEW]]
    admin.send_json(f"/changes/{admin.read('/changes')['items'][0]['id']}/undo")
    traffic(app, f"{HR}\n{NEW}")
    check(service)
    assert (app.facts_for(), admin.queue(), len(asked)) == ([OLD], [], 1)


def test_other_apps_keep_a_shared_item(service, admin, app, asked):
    admin.fact(OLD)
    traffic(app, f"{HR} {NEW}")
    check(service)
    assert (app.facts_for(), admin.facts_for()) == ([NEW], [OLD])
    assert reasons(admin) == [("replaced", None)]
    admin.send_json(f"/changes/{admin.read('/changes')['items'][0]['id']}/undo")
    assert (app.facts_for(), admin.queue()) == ([OLD], [])


def test_a_repeat_is_still_served_and_nothing_private_is_shown(service, admin, app, asked):
    admin.fact("Staff get 25 days off", only_for="shop")
    admin.fact("I have 30 days", only_for="shop", for_user="u1")
    secret = admin.fact("The board gets 30 days", only_for="shop")
    service.sql(sa.update(Item).filter_by(id=secret["id"]).values(confidential=True))
    traffic(app, f"{HR}\n{NEW}")
    check(service)
    assert reasons(admin) == [("app_repeats", NEW)]
    assert "Staff get 25 days off" in app.facts_for()
    assert "30 days" not in repr(asked)


def test_what_is_said_after_the_line_came_stands(service, admin, app, asked):
    traffic(app, f"{HR}\n{NEW}")
    admin.fact(OLD, only_for="shop")
    check(service)
    assert (app.facts_for(), asked) == ([OLD], [])


@pytest.mark.parametrize(
    "who",
    [
        {"user": "one person"},
        {"questions": ["How much leave do I get?", "How much leave is there?", "My leave?"]},
    ],
)
def test_one_users_words_and_one_subjects_document_do_not_stand(service, admin, app, asked, who):
    admin.fact(OLD, only_for="shop")
    traffic(app, f"{HR}\n{NEW}", **who)
    check(service)
    assert (app.facts_for(), asked) == ([OLD], [])


def call(agent, model, system, message, reply, run):
    model.reply = lambda request: says(reply)
    sent = agent.complete(under(system, message), headers={"X-Run-Id": run})
    assert sent.is_success
    return RIGHT in repr(model.requests[-1])


def workflow(agent, model, run, question=REFUND_QUESTION, preamble=""):
    """Which of the three steps were given the example."""
    steps = [
        (CLASSIFIER, "billing"),
        (
            f"{ANSWERER}\nDocument: {uuid.uuid4().hex} is all we know.",
            "Within thirty days, I think.",
        ),
        (EXTRACTOR, '{"order": null, "topic": "refund"}'),
    ]
    return [call(agent, model, preamble + x, question, reply, run) for x, reply in steps]


def test_the_answerers_example_goes_to_the_answerer(admin, agent, model):
    workflow(agent, model, "first")
    example = admin.send_json("/runs/first/teach", answer=RIGHT)["example"]
    assert example["step"] and admin.item(example)["step"]
    assert workflow(agent, model, "second") == [False, True, False]
    edited = ANSWERER.replace("Be warm and brief.", "Sign as Robin.")
    assert examples(agent, edited) == examples(agent, "Something wholly new.") == [RIGHT]
    assert agent.retrieve()["examples"]
    why = agent.send_json("/retrieve", messages=under(CLASSIFIER, REFUND_QUESTION), explain=True)
    assert [x["decision"] for x in why["explain"]] == ["other_step"]


def test_steps_with_one_preamble_are_told_apart_later(service, admin, agent, model):
    preamble = "You work for Acme, a furniture shop.\n"
    workflow(agent, model, "first", preamble=preamble)
    admin.send_json("/runs/first/teach", answer=RIGHT)
    workflow(agent, model, "second", "Do you sell lamps?", preamble)
    check(service)
    assert workflow(agent, model, "third", preamble=preamble) == [False, True, False]


@pytest.mark.parametrize(
    "prompts",
    [
        [f"{ANSWERER}\nSofas come in six weeks.", f"{ANSWERER}\nLamps have a guarantee."],
        ["You help Bob with the shop's orders.", "You help Anna with the shop's orders."],
    ],
)
def test_an_app_with_one_step_loses_nothing(service, admin, app, prompts):
    runs = [report(app, x, REFUND_QUESTION, "Within 30 days.") for x in prompts]
    rewritten = "Answer as a pirate would."
    report(app, rewritten, REFUND_QUESTION, "Arr.")
    assert "step" not in admin.send_json(runs[-1], answer=RIGHT)["example"]
    check(service)
    assert [examples(app, x) for x in (*prompts, rewritten)] == [[RIGHT]] * 3


def test_each_step_keeps_its_own_answer_to_one_question(admin, app):
    admin.example(REFUND_QUESTION, "For any step.", only_for="shop")
    runs = [report(app, x, REFUND_QUESTION, "No.") for x in (CLASSIFIER, ANSWERER) * 2]
    admin.send_json(runs[-1], answer=RIGHT)
    assert examples(app, CLASSIFIER) == ["For any step."]
    admin.send_json(runs[-2], answer="billing")
    assert (examples(app, CLASSIFIER), examples(app, ANSWERER)) == (["billing"], [RIGHT])


FOLLOW_UPS = [
    ("Can I send the jacket back for a refund?", "And how long does that take?"),
    ("羽绒服可以七天无理由退货吗？", "那这个呢？"),
]


@pytest.mark.parametrize(("before", "question"), FOLLOW_UPS)
def test_a_follow_ups_question_stands_alone(admin, app, llm, before, question):
    wordings = iter(["How long does a return take?", "Worded another way?"])
    llm.reword = lambda asked: {"standalone": before in repr(asked["earlier"]) and next(wordings)}
    run = report(app, ANSWERER, before, "Yes.", question, "No idea.")
    for answer in ("A week.", RIGHT):
        example = admin.send_json(run, answer=answer)["example"]
        assert example["question"] == "How long does a return take?"
    assert examples(app, ANSWERER, example["question"]) == [RIGHT]
    assert admin.send_json(run, answer=RIGHT, question="Mine?")["example"]["question"] == "Mine?"


@pytest.mark.parametrize(("before", "question"), FOLLOW_UPS)
def test_without_the_model_the_earlier_request_is_joined_to_it(admin, app, llm, before, question):
    llm.reword = lambda asked: Http(400)
    run = report(app, ANSWERER, before, "Yes.", question, "No idea.")
    assert admin.send_json(run, answer=RIGHT)["example"]["question"] == f"{before} {question}"


@pytest.mark.parametrize(
    ("passage", "quoted"),
    [
        ("refunds take 30 days", [("outdates_source", "Refunds take 30 days")]),
        ("Refunds take a year", []),
        ("Within a month or so", []),
    ],
)
def test_a_correction_wins_and_its_source_is_quoted(admin, app, llm, passage, quoted):
    llm.reword = lambda asked: {"standalone": None, "passage": passage}
    system = f"{ANSWERER}\n<doc>Refunds take 30 days.</doc>"
    admin.send_json(report(app, system, REFUND_QUESTION, "Within a month or so."), answer=RIGHT)
    assert (examples(app, system), reasons(admin)) == ([RIGHT], quoted)


def test_an_export_keeps_an_examples_step(service, admin, agent, model):
    workflow(agent, model, "first")
    admin.send_json("/runs/first/teach", answer=RIGHT)
    other = service.new_workspace()
    other.ok("POST", "/import", content=admin.get("/export").content)
    there = service.gateway_key(other.workspace)
    eventually(lambda: examples(there, ANSWERER))
    assert examples(there, CLASSIFIER) == []
