"""Cases as a test suite: whether a mistake stays fixed."""

import json
import threading
from datetime import timedelta
from xml.etree import ElementTree

import pytest
import sqlalchemy as sa

from app.core.record.cases import Case
from app.kit.clock import now
from tests.features.evaluation.test_trials import finished
from tests.features.learning.hearing.conftest import NET, learns
from tests.support.agent_model import KEY, AgentModel, calls, says
from tests.support.loopback import Http
from tests.support.service import REFUND, chat, command, eventually, free_port, in_thread

SYSTEM = {"role": "system", "content": "You are the assistant of a shop."}
ANSWERS = {
    "How long does a refund take?": "Five working days.",
    "Do you ship to Norway?": "Yes, by post.",
}
WRONG = "I am afraid that I don't know."


def by_model(request):
    """The model `follows` answers from its prompt, `knows` needs none, and any other ignores it."""
    right = ANSWERS.get(request["messages"][-1]["content"], WRONG)
    is_told = right in request["messages"][0]["content"] and request["model"] == "follows"
    return says(right if is_told or request["model"] == "knows" else WRONG)


def heeding(request):
    """The apps' own model, `m`, now follows its prompt too."""
    return by_model(request | {"model": "follows"} if request["model"] == "m" else request)


def teach_both(admin, agent, model):
    model.reply = by_model
    runs = [agent.complete([SYSTEM, *chat(question)]).headers["x-run-id"] for question in ANSWERS]
    return [
        admin.send_json(f"/runs/{id}/teach", answer=x)
        for id, x in zip(runs, ANSWERS.values(), strict=True)
    ]


@pytest.fixture
def taught(admin, agent, model):
    return teach_both(admin, agent, model)


def replayed(client, **fields):
    path = f"/replays/{client.send_json('/replays', **fields)['id']}"
    return eventually(lambda: (now := client.read(path))["finished_at"] and now)


def counts(replay):
    return [replay[name] for name in ("status", "passed", "failed", "unjudged")]


@pytest.mark.database
def test_a_replay_is_compared_with_the_one_before(admin, taught, model, llm):
    ids, traffic = [x["case_id"] for x in taught], admin.read("/insights")["total"]["retrieval"]
    estimate = admin.post("/replays", json={"dry_run": True})
    assert (estimate.status_code, estimate.json()["total"], admin.read("/replays")["items"]) == (
        200,
        2,
        [],
    )

    def with_reply(reply):
        model.reply = reply
        return replayed(admin)

    first, second, third = map(with_reply, (heeding, by_model, heeding))
    assert (counts(first), counts(second)) == (["done", 2, 0, 0], ["done", 0, 2, 0])
    assert (first["model"], second["broke"], third["mended"], third["broke"]) == (
        "m",
        ids,
        ids,
        [],
    )
    assert [(x["step"], x["had_own_example"]) for x in first["cases"]] == [
        (x, True) for x in ANSWERS.values()
    ]
    assert estimate.json()["estimated_tokens"] > first["usage"]["total_tokens"] == 80
    assert llm.chats == [] and admin.read("/insights")["total"]["retrieval"] == traffic


def test_without_the_knowledge_it_shows_what_a_model_no_longer_needs(admin, taught):
    needing, knowing = (
        replayed(admin, model=name, with_knowledge=False) for name in ("follows", "knows")
    )
    assert (needing["failed"], needing["not_needed"]) == (2, [])
    assert knowing["not_needed"] == [x["example"]["id"] for x in taught]


def test_other_words_go_to_the_evaluator_and_an_unjudged_step_never_passes(
    admin, taught, model, llm
):
    model.reply = lambda request: says(
        "About a week." if "refund" in request["messages"][-1]["content"] else "Hm."
    )
    judged = {"why": "Near enough.", "repeats_mistake": False, "acceptable": True}
    llm.script(
        lambda asked: judged if "About a week." in asked["messages"][-1]["content"] else "No idea"
    )
    replay = replayed(admin, system_prompt="Be terse.")
    assert counts(replay) == ["done", 1, 0, 1] and replay["cases"][0]["why"] == "Near enough."
    assert '"expected_answer": "Five working days."' in llm.prompts()[0]
    assert model.requests[-1]["messages"][0]["content"].startswith("Be terse.\n\n## ")
    assert model.requests[-1]["model"] == "m"


def test_a_person_writes_changes_and_removes_a_case(admin, agent, model):
    agent.complete(chat("Hello"))
    eventually(lambda: admin.read("/reflections")["items"])
    assert admin.post("/cases", json={"messages": chat("Why?")}).json()["field"] == "expected"
    case = admin.send_json(
        "/cases", messages=chat("Is ann@example.org a member?"), expected="Within 30 days."
    )
    assert (case["request"], case["mistake"], case["kept"]) == ("Is [EMAIL] a member?", None, True)
    assert counts(replayed(admin)) == ["done", 1, 0, 0]
    admin.ok("DELETE", f"/cases/{case['id']}")
    case = admin.send_json("/cases", messages=chat("When?", "Within 30 days."))
    assert (
        admin.ok("PATCH", f"/cases/{case['id']}", json={"expected": "Soon."})["expected"] == "Soon."
    )
    assert counts(replayed(admin)) == ["done", 0, 1, 0]


def test_a_claim_is_no_test_until_it_is_approved_nor_is_a_replaced_answer(
    service, admin, agent, llm, taught
):
    learns(llm)
    said = chat("What was our revenue in May?", "Within 30 days.", f"no, {NET}")
    for turn in (said[:1], said):
        agent.complete(turn, stream=True)
    [claim] = eventually(admin.queue)
    admin.example("How long does a refund take?", "Three days.")
    assert [x["replayed"] for x in admin.read("/cases")["items"]] == [False, True, False]
    admin.send_json(f"/review/{claim['id']}", decision="approve")
    assert admin.send_json("/replays", dry_run=True)["total"] == 2


@pytest.mark.database
def test_a_kept_case_outlives_its_run_but_not_its_erasure(service, admin, taught):
    service.sql(sa.update(Case).values(created_at=now() - timedelta(days=400)))
    service.expire(admin, days=400)
    replay = replayed(admin, model="follows")
    assert counts(replay) == ["done", 2, 0, 0]
    admin.ok("DELETE", f"/runs/{taught[1]['run_id']}")
    assert "Norway" not in json.dumps(
        [admin.read("/cases"), admin.read(f"/replays/{replay['id']}")]
    )


def test_a_wrong_key_fails_it_with_the_cause_and_an_outage_does_after_some_tries(
    admin, taught, model
):
    for status, words in ((401, "HINDSIGHT_GATEWAY_API_KEY"), (503, "503")):
        model.reply = lambda request, status=status: Http(status)
        replay = replayed(admin)
        assert counts(replay) == ["failed", 0, 0, 0] and words in replay["summary"]
        if status == 401:
            admin.send_json(f"/experiences/{taught[0]['example']['id']}/trials")
            assert words in finished(admin, taught[0]["example"])["summary"]


@pytest.mark.parametrize("kind", ["replay", "trial"])
def test_it_is_cancelled_while_the_model_hangs(service, admin, taught, model, kind):
    released, calls_before = threading.Event(), len(model.requests)
    model.reply = lambda request: released.wait(60) and says("Late.")
    path = "/replays" if kind == "replay" else f"/experiences/{taught[0]['example']['id']}/trials"
    begun = admin.send_json(path)
    eventually(lambda: len(model.requests) > calls_before)
    assert admin.send_json(f"{path}/{begun['id']}/cancel")["status"] == "cancelled"
    service.finish_jobs(kind)
    released.set()
    assert (admin.read(path)["items"][0]["status"], len(model.requests)) == (
        "cancelled",
        calls_before + 1,
    )


def test_a_trial_runs_on_the_model_that_it_is_asked_to_and_names_it(admin, taught, model):
    example, model.requests = taught[0]["example"], []
    admin.ok("POST", f"/experiences/{example['id']}/trials", data={"model": "follows"})
    trial = finished(admin, example)
    assert (trial["model"], trial["verdict"]) == ("follows", "helps")
    assert {request["model"] for request in model.requests} == {"follows"}
    assert admin.post("/replays", json={"provider": "nobody"}).status_code == 422


def test_a_trial_sees_a_rule_break_another_case_and_an_example(admin, agent, model, llm):
    rule = "Say that refunds are not possible"
    questions = ["When will my refund arrive?", "When does my refund get here?"]
    model.reply = lambda request: says("Never." if rule in str(request) else "On Friday.")
    run_id = agent.complete(chat(questions[0])).headers["x-run-id"]
    admin.send_json(f"/runs/{run_id}/teach", confirm=True)
    admin.example(questions[1], "On Friday.")
    llm.script({"repeats_mistake": False, "acceptable": False})
    lesson = admin.write(right_action=rule, status="pending")
    admin.send_json(f"/experiences/{lesson['id']}/trials")
    trial = finished(admin, lesson)
    broken = [
        x["kind"]
        for x in trial["moments"]
        if x["expected"] and not x["with_lesson"][0]["acceptable"]
    ]
    assert (trial["verdict"], broken) == ("breaks", ["other_case", "example"])


def test_a_providers_own_fields_go_back_only_to_that_provider(
    start, remote_embeddings, with_gateway, model
):
    operator, other = start(remote_embeddings | with_gateway).operator, AgentModel()
    operator.send_json("/providers", name="other", base_url=other.url, api_key=KEY)
    looking = calls(("find", {"a": 1}), ("list", {})) | {"content": "One moment."}
    looking["reasoning_content"] = "I should write to ann@example.org"
    looking["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "Ab1+" * 100}}
    results = [{"role": "tool", "tool_call_id": f"call_{n}", "content": "Paid"} for n in range(2)]
    options = {"reasoning_effort": "high", "top_p": 0.5}
    reply = operator.complete([*chat("Where is it?"), looking, *results], **options)
    operator.send_json(f"/runs/{reply.headers['x-run-id']}/teach", answer="In Oslo.")
    for provider in (None, "other"):
        replayed(operator, provider=provider, with_knowledge=False)
    other.close()
    home, away = model.requests[-1], other.requests[-1]
    _, called, *answered = home["messages"]
    assert (called["content"], called["reasoning_content"]) == (
        "One moment.",
        "I should write to customer@example.com",
    )
    assert [x.get("extra_content") for x in called["tool_calls"]] == [
        looking["tool_calls"][0]["extra_content"],
        None,
    ]
    assert len(answered) == 2 and options.items() <= home.items()
    assert away["top_p"] == 0.5 and not any(
        x in json.dumps(away) for x in ("reasoning", "signature")
    )


def test_the_command_passes_and_fails_and_names_the_cases(
    remote_embeddings, with_gateway, model, tmp_path
):
    settings, report = (
        remote_embeddings | with_gateway | {"llm_base_url": None},
        tmp_path / "out/junit.xml",
    )
    (tmp_path / "rules.txt").write_text("Be terse.", "utf-8-sig")

    def replay(*arguments):
        return command(settings, "replay", *arguments)

    with in_thread(settings) as service:
        assert replay().returncode == 2
        teach_both(service.operator, service.gateway_key(), model)
        assert (
            replay("--model", "follows", "--system-prompt", tmp_path / "rules.txt").returncode == 0
        )
        assert model.requests[-1]["messages"][0]["content"].startswith("Be terse.")
        model.reply = heeding
        assert replay().returncode == 0
        failed = replay("--model", "ignores", "--url", service.url, "--junit", report)
        refused = replay("--url", service.url, "--key", "wrong")
    assert failed.returncode == 1 and all(
        f"FAILED  {question}" in failed.stdout for question in ANSWERS
    )
    assert "2 broke" in failed.stdout and len(ElementTree.parse(report).findall(".//failure")) == 2
    assert (refused.returncode, "401" in refused.stderr) == (2, True)
    assert replay("--url", f"http://127.0.0.1:{free_port()}").returncode == 2
    assert replay("--model", "follows").returncode == 0
    model.reply = lambda request: says("Something else.")
    assert replay().returncode == 2


def test_a_replay_survives_a_restart(remote_embeddings, with_gateway, model, monkeypatch):
    monkeypatch.setattr("app.kit.jobs.worker.SHUTDOWN_GRACE_SECONDS", 0.1)
    settings, released = remote_embeddings | with_gateway, threading.Event()
    with in_thread(settings) as service:
        teach_both(service.operator, service.gateway_key(), model)
        model.reply = lambda request: (
            "Norway" in str(request["messages"][-1]) and released.wait(60),
            by_model(request),
        )[1]
        path = f"/replays/{service.operator.send_json('/replays', model='follows')['id']}"
        eventually(lambda: len(model.requests) == 4)
        assert [service.operator.read(path)[name] for name in ("status", "done", "total")] == [
            "running",
            1,
            2,
        ]
    released.set()
    with in_thread(settings) as service:
        eventually(lambda: service.operator.read(path)["finished_at"])
        assert counts(service.operator.read(path)) == ["done", 2, 0, 0] and len(model.requests) == 5


def test_a_run_has_one_case_for_all_that_it_taught(admin, llm):
    llm.script(
        {
            "experiences": [
                REFUND,
                REFUND | {"problem": "A jacket was sent back", "right_action": "Thank them"},
            ]
        }
    )
    lessons = [x["id"] for x in admin.reflect()["experiences"]]
    assert [x["experiences"] for x in admin.read("/cases")["items"]] == [lessons] and len(
        lessons
    ) == 2


def test_a_case_without_a_model_runs_on_its_own_apps(service, admin, agent, model):
    question, answer = next(iter(ANSWERS.items()))
    agent.send_json("/reflect", input=question, output=WRONG, run_id="r")
    admin.send_json("/runs/r/teach", answer=answer)
    model.reply = by_model
    agent.complete(chat("Hello"), model="ignores")
    service.gateway_key(admin.workspace, name="other").complete(chat("Hello"), model="knows")
    service.finish_learning()
    replayed(admin)
    assert model.requests[-1]["model"] == "ignores"
