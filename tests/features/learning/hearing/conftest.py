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
