import gzip
import json

import httpx2
import pytest

from tests.support.service import FAILED_RUN, REFUND, REFUND_QUESTION

pytestmark = pytest.mark.database

JSON = {"Content-Type": "application/json"}


def test_blank_form_fields_and_json_nulls_mean_the_default(app):
    app.write()
    blanks = ["scene", "top_k", "domain", "run_id", "explain"]
    form = {"query": REFUND_QUESTION} | dict.fromkeys(blanks, "")
    for body in ({"data": form}, {"json": {"query": REFUND_QUESTION} | dict.fromkeys(blanks)}):
        assert len(app.ok("POST", "/retrieve", **body)["experiences"]) == 1
    form = {"input": "Hi", "outcome": "", "force": "True", "wait": "True"}
    assert app.ok("POST", "/reflect", data=form)["status"] == "done"


@pytest.mark.parametrize(
    ("content", "headers"),
    [
        (json.dumps(REFUND).encode("utf-8-sig"), JSON),
        (json.dumps(REFUND).encode("utf-16"), JSON),
        (json.dumps(REFUND).encode(), {"Content-Type": "application/x-www-form-urlencoded"}),
        (json.dumps(REFUND).encode(), {}),
        (gzip.compress(json.dumps(REFUND).encode()), JSON | {"Content-Encoding": "gzip"}),
    ],
)
def test_json_is_read_however_it_was_saved_or_labelled(app, content, headers):
    assert (
        app.ok("POST", "/experiences", content=content, headers=headers)["problem"]
        == REFUND["problem"]
    )


def test_nul_and_half_a_surrogate_pair_are_harmless(app, llm):
    llm.script(json.dumps({"experiences": [REFUND | {"wrong_action": "a\0b\ud83d"}]}))
    run = FAILED_RUN | {
        "wait": True,
        "run_id": "r\0",
        "steps": [{"tool": "get_refund_status", "output": "x\0y\ud83d"}],
    }
    reflection = app.ok("POST", "/reflect", content=json.dumps(run), headers=JSON)
    assert (reflection["run_id"], reflection["experiences"][0]["wrong_action"]) == ("r", "ab\ufffd")
    assert "xy\ufffd" in llm.prompts()[0]
    assert (
        app.get("/experiences/a%00b").status_code
        == app.get("/experiences?q=%00").status_code
        == 422
    )


@pytest.mark.parametrize(
    ("content", "field", "hint"),
    [
        (b'{"problem": "say "hi""}', "body", "column"),
        (b"[1]", "body", "dictionary"),
        ('{"problem": "退货"}'.encode("gbk"), "body", "UTF-8"),
        (b"[" * 100_000, "body", "nested"),
        (b'{"problem": "  ", "right_action": "x"}', "problem", "missing"),
        (json.dumps(REFUND | {"confidence": 70}).encode(), "confidence", "1"),
        (json.dumps(REFUND | {"confidence": float("nan")}).encode(), "confidence", "finite"),
        (json.dumps(REFUND | {"problem": "x" * 2001}).encode(), "problem", "2000"),
    ],
    ids=range(8),
)
def test_bad_input_names_the_field_and_the_remedy(app, content, field, hint):
    reply = app.post("/experiences", content=content, headers=JSON)
    problem = reply.json()
    assert (reply.status_code, reply.headers["content-type"]) == (422, "application/problem+json")
    assert problem["field"] == field and hint in problem["detail"] and problem["remedy"]


def test_a_body_past_the_limit_is_refused_also_when_compressed(app):
    body = b" " * (17 * 2**20)
    assert (
        app.post(
            "/reflect", content=gzip.compress(body), headers={"Content-Encoding": "gzip"}
        ).status_code
        == 413
    )
    assert app.post("/reflect", content=body).status_code == 413


def test_an_unknown_route_points_to_the_docs(service):
    assert "/docs" in httpx2.get(f"{service.url}/nowhere").json()["remedy"]
