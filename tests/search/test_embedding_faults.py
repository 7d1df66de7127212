import pytest

from tests.support.indexes import points_in
from tests.support.loopback import Http
from tests.support.service import REFUND, eventually, in_thread

FX = {"problem": "处理外币汇率换算时先确认日期", "right_action": "按交易日查询汇率"}
SAME_WORDS = "The user asks when a refund will arrive, please"


def test_with_the_endpoint_down_keywords_find_the_lesson_and_the_reply_says_so(
    start, remote_embeddings, llm
):
    llm.embedding_fault = lambda texts: Http(503)
    client = start(remote_embeddings).operator
    client.write()
    lesson = client.write(**FX)
    reply = client.retrieve("汇率换算")
    assert [x["id"] for x in reply["experiences"]] == [lesson["id"]]
    assert "keywords" in reply["degraded"] and "HINDSIGHT_EMBEDDING_BASE_URL" in reply["degraded"]
    assert client.found("你好") == []
    llm.embedding_fault = lambda texts: None
    eventually(lambda: client.retrieve("汇率换算")["degraded"] is None)


def test_without_the_model_the_service_starts_and_says_how_to_get_it(start, tmp_path):
    client = start(embedding_model=str(tmp_path)).operator
    lesson = client.write(**FX)
    reply = client.retrieve("汇率换算")
    assert reply["experiences"][0]["id"] == lesson["id"] and "HF_ENDPOINT" in reply["degraded"]


def test_one_failed_embedding_of_three_loses_no_lesson(start, remote_embeddings, llm):
    problems = [
        "A parcel is lost in transit",
        "A voucher has expired",
        "The invoice shows the wrong tax",
    ]
    advice = [
        "Open a carrier claim",
        "Offer the current promotion",
        "Reissue it with the buyer's region",
    ]
    llm.script(
        {
            "experiences": [
                {"problem": p, "right_action": a} for p, a in zip(problems, advice, strict=True)
            ]
        }
    )
    llm.embedding_fault = lambda texts: Http(500) if problems[1] in texts else None
    service = start(remote_embeddings)
    ids = {lesson["id"] for lesson in service.operator.reflect()["experiences"]}
    index = service.rt.writer.live.vectors.index
    eventually(lambda: len(points_in(index)) == 2)
    llm.embedding_fault = lambda texts: None
    eventually(lambda: points_in(index).keys() == ids and len(ids) == 3)


@pytest.mark.parametrize("dimensions", [64, 96])
def test_another_model_rebuilds_and_never_mixes_vectors(remote_embeddings, llm, dimensions):
    with in_thread(remote_embeddings) as service:
        lesson = service.operator.write()
    llm.dimensions = dimensions
    with in_thread(remote_embeddings | {"embedding_model": "second"}) as service:
        eventually(lambda: service.rt.searcher.model.name == "second")
        assert ("second", REFUND["problem"]) in llm.embedded
        [match] = service.operator.retrieve(SAME_WORDS, explain=True)["explain"]
        assert (match["id"], match["decision"]) == (lesson["id"], "served")
        assert match["features"]["meaning"] > 0.8


def test_a_stale_index_never_serves_a_withdrawn_lesson(start, remote_embeddings, monkeypatch):
    service = start(remote_embeddings)
    lesson = service.operator.write()
    for sync in service.rt.writer.live.syncs:
        monkeypatch.setattr(sync.index, "upsert", lambda points: None)
    service.operator.edit(lesson, status="rejected")
    assert service.operator.found(SAME_WORDS) == []


def test_a_model_swapped_behind_the_same_name_is_noticed(start, remote_embeddings, llm):
    client = start(remote_embeddings).operator
    lesson = client.write()
    llm.dimensions = 96
    assert client.found(SAME_WORDS) == [lesson["id"]]
    eventually(lambda: llm.embedded.count(("first", REFUND["problem"])) == 2)
    assert client.found(SAME_WORDS) == [lesson["id"]]
