import json
import os
import socket
import subprocess
import uuid
from functools import cache
from pathlib import Path

import pytest
import sqlalchemy as sa
import yaml

import app as package
from app.core.record.retrievals import Retrieval
from tests.support.service import FAILED_RUN, REFUND, REFUND_QUESTION, eventually, free_port

GRAPHON = os.environ.get("TEST_GRAPHON_PYTHON")
SHIPPED = sorted((Path(package.__file__).parent / "entry" / "dify" / "apps").glob("*.yml"))
AWKWARD = (
    'He said "no" & left\\n\\ C:\\new\r\n\t```json\n{"a": [1, "b"]}\n``` 100% + 😀 退货？ {{x}} end'
)
on_graphon = pytest.mark.skipif(not GRAPHON, reason="set TEST_GRAPHON_PYTHON, as .ci/run does")


@cache
def engine():
    """One process for all runs. It ends with its standard input."""
    script, pipe = Path(__file__).with_name("run_on_graphon.py"), subprocess.PIPE
    return subprocess.Popen([GRAPHON, script], stdin=pipe, stdout=pipe, text=True)


def run(app_file, env=None, system=None, **inputs):
    system = {"workflow_run_id": str(uuid.uuid4()), "conversation_id": str(uuid.uuid4())} | (
        system or {}
    )
    request = json.dumps({"app": app_file, "inputs": inputs, "env": env or {}, "system": system})
    print(request, file=engine().stdin, flush=True)
    return json.loads(engine().stdout.readline())


def download(client, name):
    return client.get(f"/dify/apps/{name}.yml?with_key=true").raise_for_status().text


@on_graphon
def test_one_apps_failure_ends_up_at_the_end_of_anothers_prompt(admin, app, llm):
    llm.script({"experiences": [REFUND]})
    shared = download(app, "workflow")
    run(
        shared,
        action="report",
        query=FAILED_RUN["input"],
        run_id="r1",
        answer="No idea",
        outcome="failed",
        steps=repr(FAILED_RUN["steps"]),
    )
    eventually(app.lessons)

    second = run(download(admin.colleague("app", "second"), "chatflow"), query=REFUND_QUESTION)
    assert second["prompts"][0]["system"].endswith(REFUND["right_action"])
    assert second["outputs"]["answer"] == "You can return items within 30 days."
    assert run(shared, action="retrieve", query=REFUND_QUESTION, run_id="r2")["outputs"][
        "lessons"
    ].endswith(REFUND["right_action"])
    run(shared, action="report", query=REFUND_QUESTION, run_id="r2", outcome="success")
    assert app.lessons()[0]["confidence"] == 0.62


@on_graphon
def test_the_chatflow_learns_when_the_user_has_to_ask_again(admin, app, llm):
    admin.rules(reflect_sample_rate=0)
    llm.script({"experiences": [REFUND | {"right_action": "Give the date on which the bank pays"}]})
    for _ in range(2):
        run(
            download(app, "chatflow"),
            system={"conversation_id": "c"},
            query="When will my refund arrive?",
        )
    eventually(app.lessons)
    assert "asked the same thing again" in llm.prompts()[0]


@on_graphon
def test_awkward_text_arrives_byte_for_byte(service, admin, app):
    run_id = str(uuid.uuid4())
    run(download(app, "chatflow"), system={"workflow_run_id": run_id}, query=AWKWARD)
    assert admin.read(f"/runs/{run_id}")["messages"][0]["content"] == AWKWARD
    assert (AWKWARD,) in service.sql(sa.select(Retrieval.query))


@on_graphon
@pytest.mark.parametrize("trouble", ["stopped", "silent", "no key", "wrong key"])
def test_the_app_still_answers_without_the_store(service, trouble):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        env = {
            "stopped": {"HINDSIGHT_URL": f"http://127.0.0.1:{free_port()}", "HINDSIGHT_KEY": "k"},
            "silent": {
                "HINDSIGHT_URL": f"http://127.0.0.1:{silent.getsockname()[1]}",
                "HINDSIGHT_KEY": "k",
            },
            "no key": {"HINDSIGHT_URL": service.url},
            "wrong key": {"HINDSIGHT_URL": service.url, "HINDSIGHT_KEY": "k"},
        }[trouble]
        result = run(SHIPPED[0].read_text(encoding="utf-8"), env, query="Hello")
    assert result["outputs"]["answer"] == "You can return items within 30 days."
    assert result["prompts"][0]["system"].strip().endswith("language.")


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.stem)
def test_a_download_has_the_address_and_the_shape_of_an_export(admin, path):
    text = admin.get(f"/dify/apps/{path.name}", params={"address": "http://store:8000/"}).text
    workflow = yaml.safe_load(text)["workflow"]
    assert [variable["value"] for variable in workflow["environment_variables"][:2]] == [
        "http://store:8000",
        "",
    ]
    nodes = {node["id"]: node for node in workflow["graph"]["nodes"]}
    assert len({tuple(node["position"].values()) for node in nodes.values()}) == len(nodes)
    for edge in workflow["graph"]["edges"]:
        assert [nodes[edge[end]]["data"]["type"] for end in ("source", "target")] == [
            edge["data"]["sourceType"],
            edge["data"]["targetType"],
        ]
    assert "type: code" not in text and "*id0" not in text
    assert admin.get(f"/dify/apps/{path.name}?with_key=true").status_code == 403


@on_graphon
def test_the_refining_chatflow_sends_the_revision_or_else_its_own_draft(admin, app, llm):
    admin.rules(daily_token_budget=0)
    llm.script(
        {"mode": "light"}, {"passed": False, "score": 30}, {"answer": AWKWARD.replace("100", "1")}
    )
    app_file = download(app, "refine")
    assert run(app_file, query="Is 1 enough?")["outputs"]["answer"] == AWKWARD.replace("100", "1")
    stopped = {"HINDSIGHT_URL": f"http://127.0.0.1:{free_port()}"}
    assert (
        run(app_file, stopped, query="Hello")["outputs"]["answer"]
        == "You can return items within 30 days."
    )


@on_graphon
def test_the_chatflow_keeps_a_lesson_through_a_yes_and_its_user_can_be_erased(admin, app):
    app.write()
    app_file, system = download(app, "chatflow"), {"conversation_id": "c", "user_id": "ann"}
    run(app_file, system=system, query=REFUND_QUESTION)
    second = run(app_file, system=system, query="yes please")
    assert second["prompts"][0]["system"].endswith(REFUND["right_action"])
    assert admin.ok("DELETE", "/users/ann")["turns"] == 2
