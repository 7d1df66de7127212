import gzip
import json

import pytest

from app.access import keys
from tests.support.service import REFUND, Client, eventually


def embedded(llm):
    return [text for _, text in llm.embedded]


@pytest.fixture
def known(start, remote_embeddings):
    """An app whose last search was answered."""
    operator = start(remote_embeddings).operator
    client = operator.colleague("app")
    client.write()
    client.retrieve()
    return client


@pytest.mark.parametrize("path", ["/retrieve", "/dify/retrieval"])
def test_the_redacted_query_is_embedded_once_and_before_the_key_is_checked(
    known, llm, monkeypatch, path
):
    authenticate = keys.authenticate

    def after_the_embedding(*arguments):
        eventually(lambda: "Call [PHONE]" in embedded(llm), 10)
        return authenticate(*arguments)

    monkeypatch.setattr(keys, "authenticate", after_the_embedding)
    known.send_json(path, query=" Call 13800138000 ")
    assert [text for text in embedded(llm) if "Call" in text] == ["Call [PHONE]"]


def test_a_stranger_causes_no_embedding_and_a_refused_key_no_further_one(
    start, remote_embeddings, llm
):
    operator = start(remote_embeddings).operator
    made = operator.send_json("/apps", name="leaver")
    leaver, stranger = Client(operator.url, made["key"]), Client(operator.url, "guess")
    leaver.retrieve()
    operator.ok("DELETE", f"/apps/{made['id']}")
    for client, query in [(leaver, "first"), (leaver, "second"), *[(stranger, "third")] * 2]:
        assert client.post("/retrieve", json={"query": query}).status_code == 401
    operator.retrieve("last")
    assert not {"second", "third"} & set(embedded(llm))


def test_every_kind_of_body_still_reaches_the_route(known):
    body = {"query": REFUND["problem"]}
    packed = gzip.compress(json.dumps(body).encode())
    for options in (
        {"json": body},
        {"data": body},
        {"files": {"query": (None, body["query"])}},
        {"content": packed, "headers": {"Content-Encoding": "gzip"}},
        {"content": iter([json.dumps(body).encode()])},
        {"json": body | {"padding": "x" * 30_000}},
    ):
        assert len(known.ok("POST", "/retrieve", **options)["experiences"]) == 1


@pytest.mark.parametrize(
    "content", [b"", b"{", b"[]", b'{"query": {}}', b'{"query": " "}', b"\xff"]
)
def test_a_bad_body_gets_the_same_error_with_a_head_start_as_without(app, content):
    without = app.post("/retrieve", content=content)
    app.retrieve()
    assert (
        without.status_code == 422
        and app.post("/retrieve", content=content).json() == without.json()
    )
