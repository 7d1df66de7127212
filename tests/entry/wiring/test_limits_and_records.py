import json
from datetime import timedelta

import pytest
import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families

from app.core.knowledge.models import Event
from app.core.record.models import Run
from app.core.record.retrievals import Retrieval
from app.core.record.usage import LlmCall
from app.features.learning.models import Reflection
from app.kit.clock import now
from tests.support.provider import Held
from tests.support.service import REFUND, eventually, in_process


def test_each_key_has_its_own_rate_limit(start, remote_embeddings):
    operator = start(remote_embeddings, requests_per_minute=5).operator
    busy, quiet = operator.colleague("app"), operator.colleague("app")
    replies = [busy.get("/settings") for _ in range(6)]
    assert [reply.status_code for reply in replies] == [200] * 5 + [429]
    assert int(replies[-1].headers["Retry-After"]) <= 60 and quiet.get("/settings").is_success


def test_one_workspaces_backlog_does_not_starve_another(start, remote_embeddings, llm):
    service = start(remote_embeddings, workers=1)
    busy, quiet = service.new_workspace(), service.new_workspace()
    llm.script(first := Held({"experiences": []}), {"experiences": []})
    for number in range(10):
        busy.reflect(run_id=str(number), wait=False)
    waiting = quiet.reflect(input="The quiet one's turn", wait=False)
    first.released.set()
    quiet.finished(waiting)
    assert "The quiet one's turn" in llm.prompts()[1]


@pytest.mark.database
def test_logs_expire_and_the_lesson_stays(start, remote_embeddings):
    service = start(remote_embeddings)
    lesson = service.operator.write()
    service.operator.run("success", REFUND["problem"])
    service.operator.reflect()
    logs = (Retrieval, Run, Reflection, LlmCall)
    for model in (*logs, Event):
        assert service.sql(
            sa.update(model)
            .values(created_at=now() - timedelta(days=91))
            .returning(model.created_at)
        )
    service.sql(sa.update(Run).values(updated_at=now() - timedelta(days=91)))
    service.make_due("expire")
    eventually(lambda: service.sql(sa.select(Event.action)) == [("created",)])
    assert [service.sql(sa.select(model.created_at)) for model in logs] == [[]] * 4
    assert service.operator.item(lesson)["hit_count"] == 1


@pytest.mark.database
def test_erasing_a_run_leaves_nothing_of_it(start, llm):
    # A store of its own, since the shared one holds other tests' words.
    service = start()
    admin = service.new_workspace()
    app = admin.colleague("app", "shop")
    voucher = {"problem": "A voucher has expired", "right_action": "Offer the current promotion"}
    kept, supported = app.write(), app.write(**voucher)
    llm.script(
        {
            "experiences": [
                {"problem": "A zebra is lost", "right_action": "Ring the zebra keeper"},
                REFUND | voucher,
            ]
        }
    )
    app.retrieve("When will my zebra refund arrive?", run_id="run/1")
    app.send_json(
        "/feedback", run_id="run/1", outcome="success", adopted=[kept["id"]], comment="zebra"
    )
    taught, _ = app.reflect(input="My zebra is lost", run_id="run/1")["experiences"]
    assert app.item(supported)["evidence"] == 2
    assert admin.ok("DELETE", "/runs/run/1") == {
        "experiences": 1,
        "reflections": 1,
        "retrievals": 1,
    }
    assert (
        "zebra" not in service.everything_stored().lower()
        and "run/1" not in service.everything_stored()
    )
    assert (app.item(kept)["hit_count"], app.item(supported)["evidence"], app.found()) == (
        0,
        1,
        [kept["id"]],
    )
    assert (
        admin.post(f"/experiences/{taught['id']}/restore", json={"version": 1}).status_code == 404
    )


def test_logs_and_metrics_count_requests_and_hold_no_text_or_key(remote_embeddings, tmp_path):
    with (
        (tmp_path / "log").open("w") as output,
        in_process(remote_embeddings | {"log_level": "debug"}, output=output) as service,
    ):
        client = service.operator
        reply = client.post(
            "/retrieve", json={"query": "giraffe"}, headers={"X-Request-Id": "request-42"}
        )
        client.get("/experiences/giraffe?q=giraffe")
        client.reflect(input="giraffe")
        metrics = client.get("/metrics").text
        assert service.new_workspace().get("/metrics").status_code == 403
    log = (tmp_path / "log").read_text()
    lines = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    assert [
        (x["route"], x["status"])
        for x in lines
        if x.get("request_id") == reply.headers["X-Request-Id"] == "request-42"
    ] == [("/retrieve", 200)]
    assert "giraffe" not in log + metrics and client.key not in log
    samples = {
        (s.name, *s.labels.values()): s.value
        for family in text_string_to_metric_families(metrics)
        for s in family.samples
    }
    assert (
        samples["hindsight_requests_total", "/retrieve", "200"],
        samples["hindsight_llm_tokens_total", "reflection"],
    ) == (1, 120)


def test_erasing_a_run_takes_back_its_outcome_and_empties_the_log(start, remote_embeddings):
    client = start(remote_embeddings).operator
    lesson = client.write()
    client.retrieve(f"{REFUND['problem']} for the zeppelin", run_id="r")
    client.send_json("/feedback", run_id="r", outcome="success")
    assert client.item(lesson)["confidence"] > lesson["confidence"]
    client.ok("DELETE", "/runs/r")
    assert client.item(lesson)["confidence"] == lesson["confidence"]
    files = remote_embeddings["data_dir"].glob("hindsight.db*")
    assert not any(b"zeppelin" in path.read_bytes() for path in files)
