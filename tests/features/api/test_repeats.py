"""What an Idempotency-Key does."""

import pytest

from tests.support.service import FAILED_RUN, REFUND

pytestmark = pytest.mark.database

ONCE = {"Idempotency-Key": "once"}
CALLS = [
    ("/experiences", REFUND, {"problem": "Another problem"}),
    ("/reflect", FAILED_RUN, {"input": "Another question"}),
    ("/feedback", {"run_id": "r", "outcome": "success"}, {"outcome": "failure"}),
    ("/refine", {"query": "When?", "draft": "Soon.", "mode": "off"}, {"draft": "Never."}),
]


@pytest.mark.parametrize(("path", "body", "change"), CALLS, ids=[call[0] for call in CALLS])
def test_one_key_with_another_body_is_refused_and_says_so(app, path, body, change):
    app.ok("POST", path, json=body, headers=ONCE)
    refusal = app.post(path, json=body | change, headers=ONCE)
    assert (refusal.status_code, refusal.json()["field"]) == (422, "Idempotency-Key")
    assert app.post(path, json=body, headers=ONCE).is_success
    assert app.post(path, json=body | change, headers={"Idempotency-Key": "twice"}).is_success


def test_the_same_request_as_a_form_or_with_blanks_is_a_repeat(app):
    first = app.ok("POST", "/experiences", json=REFUND, headers=ONCE)
    assert app.ok("POST", "/experiences", data=REFUND | {"domain": ""}, headers=ONCE) == first


def test_a_retry_may_ask_to_wait(app):
    first = app.ok("POST", "/reflect", json=FAILED_RUN, headers=ONCE)
    second = app.ok("POST", "/reflect", json=FAILED_RUN | {"wait": True}, headers=ONCE)
    assert (second["id"], second["status"]) == (first["id"], "done")


def test_each_app_has_keys_of_its_own(app, reviewer):
    app.ok("POST", "/experiences", json=REFUND, headers=ONCE)
    other = reviewer.post("/experiences", json=REFUND | {"problem": "Other"}, headers=ONCE)
    assert other.status_code == 201
