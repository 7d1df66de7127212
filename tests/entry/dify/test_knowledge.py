import httpx2
import pytest

from tests.support.service import REFUND, REFUND_QUESTION


def records(client, knowledge_id="all", condition=None, **setting):
    body = {
        "knowledge_id": knowledge_id,
        "query": REFUND_QUESTION,
        "retrieval_setting": {"top_k": 3, "score_threshold": 0.0} | setting,
    }
    return client.send_json("/dify/retrieval", **body, metadata_condition=condition)["records"]


def test_records_have_the_shape_that_dify_needs(app):
    general, own = (
        app.write(),
        app.write(domain="finance", confidence=0.7, right_action="See the ledger"),
    )
    [record] = records(app, "Finance")
    assert record["metadata"]["document_id"] == own["id"] and 0 < record["score"] <= 1
    assert record["title"] == REFUND["problem"] and "See the ledger" in record["content"]
    assert {r["metadata"]["document_id"] for r in records(app)} == {general["id"], own["id"]}
    assert (len(records(app, top_k=1)), records(app, score_threshold=1.0)) == (1, [])


@pytest.mark.parametrize(
    "probe", [{}, {"json": {"knowledge_id": "", "query": "", "retrieval_setting": {"top_k": 1}}}]
)
def test_the_probe_on_saving_gets_no_records(app, probe):
    assert app.ok("POST", "/dify/retrieval", **probe) == {"records": []}


def test_errors_have_difys_codes(app):
    def code(header, knowledge_id="all"):
        body = {"knowledge_id": knowledge_id, "query": "x"}
        return httpx2.post(
            f"{app.url}/dify/retrieval", json=body, headers={"Authorization": header}
        ).json()["error_code"]

    assert [code("nonsense"), code("Bearer wrong"), code(f"Bearer {app.key}", "typo")] == [
        1001,
        1002,
        2001,
    ]


@pytest.mark.parametrize(
    ("name", "holds", "fails", "value"),
    [
        ("tool", "contains", "not contains", "REFUND"),
        ("tool", "start with", "end with", "get_"),
        ("tool", "end with", "start with", "_status"),
        ("scene", "is", "is not", "tool_call"),
        (["app"], "in", "not in", ["other", "shop"]),
        ("app", "not in", "in", "sho, hop"),
        ("domain", "empty", "not empty", None),
        ("unheard_of", "is not", ">", 1),
        ("confidence", "=", "≠", "0.60"),
        ("confidence", "≥", ">", 0.6),
        ("hit_count", "≤", "<", 0),
        ("created_at", "after", "before", "2020-01-01"),
        ("created_at", "before", "after", 4_000_000_000),
    ],
)
def test_every_metadata_operator(app, name, holds, fails, value):
    app.write(tool="get_refund_status")
    true, false = (
        {"name": name, "comparison_operator": op, "value": value} for op in (holds, fails)
    )

    def count(joined_by, *conditions):
        return len(
            records(app, condition={"logical_operator": joined_by, "conditions": conditions})
        )

    assert [
        count("and", true),
        count("and", true, false),
        count("or", false, true),
        count("or", false),
    ] == [1, 0, 1, 0]
