import uuid

import pytest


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
