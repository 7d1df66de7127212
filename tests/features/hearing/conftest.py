import uuid

import pytest

from tests.support.provider import verdicts

NET = "Revenue is net of refunds"


def learns(llm, text=NET, quote=None, **look):
    """The model hears a correction in every message, and writes this fact from it."""
    llm.reader = lambda said: {"corrects": True}
    llm.script({"experiences": [{"kind": "fact", "text": text, "quote": quote or text}]})
    llm.second_look = verdicts(**{"basis": "user_claim"} | look)


def codes(item):
    return [reason["code"] for reason in item["reasons"]]


@pytest.fixture
def admin(admin):
    admin.rules(reflect_sample_rate=0, selector="off", write_hints=False)
    return admin


@pytest.fixture
def staff(admin):
    return admin.colleague("app", "analyst", trusted=True)


@pytest.fixture
def talk(service):
    """Two turns, as our chatflow reports them. Returns the first one's run, once all is learned."""

    def talk(client, message, question="What was our revenue in May?", **fields):
        name = uuid.uuid4().hex
        for number, text in enumerate([question, message]):
            ids = {"conversation_id": name, "run_id": f"{name}-{number}"} | fields
            client.retrieve(text, **ids)
            client.send_json("/reflect", input=text, output="It was 120 in all.", **ids)
        service.finish_learning()
        return f"{name}-0"

    return talk
