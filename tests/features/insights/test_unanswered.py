"""The questions that got no help, by the people who asked."""

from uuid import uuid4

import pytest
import sqlalchemy as sa

from app.adapters.embeddings.interface import EmbeddingsUnavailable
from app.core.record.models import Run

BICYCLE, DOG = "Where can I park my bicycle?", "Is my dog allowed in the room?"
PARKING = {"problem": "The user asks where to park a bicycle", "right_action": "Name the yard"}
SORRY, PERSON = "抱歉，我不知道", "转人工"


def hears_no_help(said):
    if said["next_message"] == PERSON:
        return {"corrects": False, "unanswered": "question"}
    return {"corrects": False, "unanswered": "next_message" if said["reply"] == SORRY else None}


def ask(service, app, user, question, answer=SORRY, **fields):
    ids = {"run_id": uuid4().hex, "conversation_id": uuid4().hex, "user": user} | fields
    app.send_json("/reflect", input=question, output=answer, **ids)
    service.finish_learning()


def unanswered(client, **params):
    found = client.read("/insights", **params)["questions_without_a_lesson"]
    return [(x["question"], x["count"]) for x in found]


@pytest.fixture(autouse=True)
def reader(admin, llm):
    admin.rules(reflect_sample_rate=0, selector="off", write_hints=False)
    llm.reader = hears_no_help


@pytest.fixture
def asked(service, app):
    for number, question in enumerate([BICYCLE, "where can i park a bike", BICYCLE, DOG, DOG]):
        ask(service, app, f"guest {number}", question, domain="hotel")


@pytest.mark.database
def test_three_peoples_invoice_questions_lead_and_one_that_was_answered_is_not_listed(
    service, admin, app
):
    invoices = ["怎么开发票？", "可以开电子发票吗", "发票在哪里申请"]
    for number, question in enumerate(invoices):
        ask(service, app, f"buyer {number}", question, conversation_id=question)
    ask(service, app, "buyer 0", PERSON, "正在为您转接。", conversation_id=invoices[0])
    ask(service, app, "walker", DOG)
    for number in range(4):
        ask(service, app, f"other {number}", "多久能送到？", "三天内送到。")
    [(first, people), second] = unanswered(admin)
    assert (first in invoices, people, second) == (True, 3, (DOG, 1))


def test_asking_for_a_person_lists_the_question_before(service, admin, app):
    ask(service, app, "ann", BICYCLE, "We love bicycles!", conversation_id="c")
    assert unanswered(admin) == []
    ask(service, app, "ann", PERSON, "One moment.", conversation_id="c")
    assert unanswered(admin) == [(BICYCLE, 1)]


def test_a_user_counts_once_and_without_one_each_conversation_does(service, admin, app):
    for user, question in [*[("nagger", DOG)] * 3, (None, BICYCLE), (None, "自行车可以停在哪里？")]:
        ask(service, app, user, question)
    assert [people for _, people in unanswered(admin)] == [2, 1]
    assert unanswered(admin)[1] == (DOG, 1)


def test_each_app_and_domain_needs_its_own_answer(service, admin, app):
    ask(service, app, "ann", DOG, domain="hotel")
    ask(service, app, "bob", DOG, domain="office")
    ask(service, admin, "cy", DOG, domain="hotel")
    assert unanswered(admin) == [(DOG, 1)] * 3
    assert unanswered(admin, app="shop") == [(DOG, 1)] * 2


@pytest.mark.parametrize(
    "fields",
    [
        PARKING,
        PARKING | {"pinned": True},
        PARKING | {"only_for": "shop", "domain": "hotel"},
        {"kind": "example", "question": "Where do I leave my bike?", "answer": "In the yard."},
        {"kind": "fact", "text": "Bicycles can be parked in the yard"},
    ],
)
def test_a_question_is_off_the_list_while_something_answers_it(admin, asked, fields):
    item = admin.send_json("/experiences", **fields)
    assert unanswered(admin) == [(DOG, 2)]
    admin.edit(item, status="archived")
    assert unanswered(admin) == [(BICYCLE, 3), (DOG, 2)]


def test_what_would_not_reach_the_one_who_asked_is_no_answer(admin, asked):
    for fields in ({"status": "pending"}, {"only_for": "desk"}, {"domain": "office"}):
        admin.send_json("/experiences", **PARKING, **fields)
    admin.fact("Breakfast is served from 7 to 10")
    assert unanswered(admin) == [(BICYCLE, 3), (DOG, 2)]


def test_who_gets_no_help_in_spite_of_the_answer_brings_it_back(service, admin, app, asked):
    fact = admin.fact("Bicycles can be parked in the yard")
    ask(service, app, "late", BICYCLE, domain="hotel")
    assert unanswered(admin) == [(DOG, 2), (BICYCLE, 1)]
    admin.edit(fact, text="Guests can park a bicycle in the yard, free of charge")
    assert unanswered(admin) == [(DOG, 2)]


def test_a_question_goes_with_its_text(service, admin, asked):
    service.expire(admin, days=15)
    ours = sa.select(Run.id).filter_by(workspace_id=service.workspace_id(admin.workspace))
    assert len(service.sql(ours.filter_by(unanswered=True))) == 5
    assert unanswered(admin, days=30) == []


def test_without_embeddings_only_the_same_words_are_grouped(service, admin, asked, monkeypatch):
    def fail(texts):
        raise EmbeddingsUnavailable("Away.")

    monkeypatch.setattr(service.rt.searcher.model, "embed_for_report", fail)
    assert unanswered(admin) == [(DOG, 2), (BICYCLE, 2), ("where can i park a bike", 1)]
