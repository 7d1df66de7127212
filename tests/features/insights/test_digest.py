import pytest

from tests.features.knowledge.test_confidential import marked
from tests.features.learning.hearing.conftest import NET, learns
from tests.support.loopback import Http, Loopback
from tests.support.service import command, eventually


class Inbox(Loopback):
    def __init__(self):
        super().__init__()
        self.messages, self.status = [], 200

    def answer(self, path, params, body, headers):
        self.messages += [body["message"]] * (self.status == 200)
        return Http(self.status)


@pytest.fixture
def inbox():
    server = Inbox()
    yield server
    server.close()


def test_each_thing_is_told_once_and_nothing_is_lost_to_an_outage(
    start, remote_embeddings, inbox, llm
):
    service = start(remote_embeddings, notify_url=inbox.url.replace("http", "json"))
    operator, app = service.operator, service.operator.colleague("app")

    def digest():
        service.make_due("notify")
        service.finish_jobs("notify")
        return inbox.messages

    assert digest() == []
    app.write(problem="Tell <!channel> about a refund", confidence=0.9)
    inbox.status = 500
    assert digest() == []
    inbox.status = 200
    assert digest() == digest() == ["New for review: 1\n- Tell ＜!channel＞ about a refund"]

    llm.script(Http(401, headers={"Retry-After": "600"}))
    app.reflect(wait=False)
    eventually(lambda: operator.read("/insights")["learning_stopped"])
    assert (
        digest()[1:]
        == digest()[1:]
        == [
            "Learning has stopped. The LLM answered 401. Check HINDSIGHT_LLM_API_KEY. "
            "The reflection will be tried again."
        ]
    )
    operator.rules(daily_token_budget=0)
    assert "budget is spent" in digest()[2]


def test_a_mistake_that_came_back_is_told_once(start, remote_embeddings, inbox, llm):
    service = start(remote_embeddings, notify_url=inbox.url.replace("http", "json"))
    service.operator.rules(reflect_sample_rate=0, selector="off", write_hints=False)
    staff = service.operator.colleague("app", "analyst", trusted=True)
    learns(llm)
    for user in ("ann", "bob"):
        for number, text in enumerate(["What was our revenue in May?", NET]):
            ids = {"conversation_id": user, "run_id": f"{user}-{number}", "user": user}
            staff.retrieve(text, **ids)
            staff.send_json("/reflect", input=text, output="It was 120 in all.", **ids)
        service.finish_learning()
    for _ in range(2):
        service.make_due("notify")
        service.finish_jobs("notify")
    line = f"- {NET} (2, the fix was served, and not followed)"
    assert inbox.messages == [
        f"Came back after their fix:\n{line}\nThe most frequent mistakes, by people:\n{line}"
    ]


def test_a_harmful_lesson_is_named(start, remote_embeddings, inbox):
    service = start(
        remote_embeddings, notify_url=inbox.url.replace("http", "json"), notify_language="zh"
    )
    operator = service.operator
    operator.rules(holdout_rate=0.5)
    lesson = operator.write()
    while operator.item(lesson)["status"] == "active":
        reply = operator.retrieve(lesson["problem"])
        outcome = "failure" if reply["experiences"] else "success"
        operator.send_json("/feedback", retrieval_id=reply["retrieval_id"], outcome=outcome)
    service.make_due("notify")
    assert eventually(lambda: inbox.messages) == [
        f"因使对话变差而被撤下：1 条\n- {lesson['problem']}"
    ]
    assert operator.read("/insights")["headline"].endswith("because they harm: 1.")


def test_doctor_refuses_an_address_that_apprise_does_not_know(remote_embeddings):
    assert (
        "FAIL notices"
        in command(remote_embeddings | {"notify_url": "pigeon://roof"}, "doctor").stdout
    )


def test_what_is_for_one_user_is_counted_and_not_quoted(start, remote_embeddings, inbox):
    service = start(remote_embeddings, notify_url=inbox.url.replace("http", "json"))
    service.operator.colleague("app").fact("I am coeliac", for_user="ann")
    service.make_due("notify")
    service.finish_jobs("notify")
    assert inbox.messages == ["New for review: 1"]


def test_what_is_confidential_is_counted_and_not_quoted(start, remote_embeddings, inbox):
    service = start(remote_embeddings, notify_url=inbox.url.replace("http", "json"))
    marked(service, service.operator.fact("The Austin office closes"))
    service.make_due("notify")
    service.finish_jobs("notify")
    assert inbox.messages == ["New for review: 1"]
