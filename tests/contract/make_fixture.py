"""Has the latest released checkout serve mixed traffic, and keeps its backup, its export and its answers.

python -m tests.contract.make_fixture CHECKOUT FOLDER    with TEST_POSTGRES_URL, on PostgreSQL
"""

import json
import os
import sys
import tempfile
import time
from contextlib import closing
from datetime import datetime, timedelta
from itertools import combinations
from pathlib import Path

import sqlalchemy as sa

from tests.support.agent_model import KEY, AgentModel, calls, says
from tests.support.backups import database_of
from tests.support.fake_dify import KEY as DIFY_KEY
from tests.support.fake_dify import FakeDify
from tests.support.provider import Provider, verdicts
from tests.support.service import (
    ADMIN_KEY,
    REFUND,
    REFUND_QUESTION,
    REWORDED,
    base_settings,
    chat,
    command,
    eventually,
    in_process,
    new_database,
)

SYSTEM = {"role": "system", "content": "You are the assistant of a shop."}
TAUGHT = {"problem": "A parcel is late", "right_action": "Open a claim with the carrier"}
# Verdicts that come after the upgrade, on runs from before it.
LATER = [("rated-0", "failure"), ("rated-1", "success"), ("rated-5", "failure")]


def answers(client):
    """What must read the same after an upgrade."""
    lessons = client.lessons(limit=500)
    return {
        "lessons": lessons,
        "reflections": client.read("/reflections", limit=500)["items"],
        "effects": [client.read(f"/experiences/{x['id']}/effect") for x in lessons],
        "measured": client.read("/insights")["measured"],
    }


def after_later_verdicts(client):
    for run_id, outcome in LATER:
        client.send_json("/feedback", run_id=run_id, outcome=outcome)
    found = answers(client)
    counts = [[x[name] for name in ("hit_count", "succeeded", "failed")] for x in found["lessons"]]
    return {"counts": counts, "effects": found["effects"], "measured": found["measured"]}


def _lessons(client):
    client.ok("POST", "/experiences", json=REFUND, headers={"Idempotency-Key": "first"})
    client.send_json("/experiences", problem="用户询问退款期限", right_action="退款期限是7天")
    for fields in (REFUND, REWORDED):
        client.write(**fields | {"domain": "twins", "wrong_action": "Guess a date"})
    client.send_json("/hygiene")


def _reported_runs(client, llm):
    for number in range(8):
        ids = {"run_id": f"rated-{number}", "conversation_id": f"talk-{number // 2}"}
        asked = f"{REFUND_QUESTION} It is order {number}"
        client.retrieve(asked, user=f"user-{number // 2}", **ids)
        client.send_json("/reflect", input=asked, output=f"In {number} days.", **ids)
        if number < 5:
            outcome = ("success", "failure")[number % 2]
            client.send_json("/feedback", run_id=ids["run_id"], outcome=outcome, comment="Noted")
    client.run("success")
    client.retrieve(run_id="expired")
    client.send_json("/feedback", run_id="expired", outcome="success")
    client.retrieve("A question that nobody followed up")
    time.sleep(2)
    llm.script({"experiences": [TAUGHT]})
    [taught] = client.reflect(input="My parcel is late", run_id="late")["experiences"]
    llm.script({"experiences": []})
    client.reflect(input="A run without an id")
    if client.post(f"/experiences/{taught['id']}/trials").is_success:
        path = f"/experiences/{taught['id']}/trials"
        eventually(lambda: client.read(path)["items"][0]["finished_at"])


def _gateway_runs(service, model):
    agent = service.gateway_key()
    result = {"role": "tool", "tool_call_id": "call_0", "content": "Refund sent on Monday"}
    for user in ("ann", "bob", "cy"):
        said = [
            *chat(f"{REFUND_QUESTION} It is for {user}'s tuba"),
            calls(("get_refund_status", {"item": "tuba"})),
            result,
            says("It went out on Monday."),
            *chat("That's wrong" if user == "bob" else "你们周末发货吗", "周末也发货。"),
        ]
        for at in (1, 3, 5):
            model.reply = lambda request, message=said[at]: message
            agent.complete([SYSTEM, *said[:at]], user=user, stream=at == 3).raise_for_status()


def _pairs_on(word, facts):
    return list(combinations((int(n) for n, text in facts.items() if word in text), 2))


def _knowledge(service, llm):
    """Each kind, with a history, an open conflict and a claim."""
    client, claim = service.operator, "Gift cards last three years"
    client.edit(client.fact("Delivery takes two days"), text="Delivery takes three days")
    client.example("Do you wrap presents?", "Yes, for free.")
    client.write(problem="A customer asks for a discount", right_action="Offer none", pinned=True)
    llm.compare = lambda facts: {"contradictions": _pairs_on("hotel", facts)}
    for text in ("A hotel may cost 150 a night", "The most for a hotel room is 200"):
        client.fact(text)
    eventually(lambda: "hotel" in str(client.queue()))
    llm.reader = lambda said: {"corrects": claim in str(said)}
    llm.script({"experiences": [{"kind": "fact", "text": claim, "quote": claim}]})
    llm.second_look = verdicts(basis="user_claim")
    public, said = (
        service.gateway_key(name="public"),
        chat("Do gift cards last?", "Within 30 days.", claim),
    )
    for at in (1, 3):
        public.complete(said[:at], user="dee", stream=True).raise_for_status()
    eventually(lambda: claim in str(client.queue()))
    llm.reset()


def _what_providers_keep(service, model):
    """A response, a conversation and a thread, and a user who was erased."""
    client, agent = service.operator, service.gateway_key(name="keeper")
    client.send_json("/providers", name="second", base_url=model.url, api_key=KEY, models=["two"])
    agent.send_json("/v1/responses", model="m", input="Where is my harp?", conversation="conv_kept")
    agent.send_json("/v1/responses", model="two", input="Where is my lute?")
    agent.send_json("/v1/messages", model="m", messages=chat("Hi"), thread={"type": "create"})
    agent.complete(chat("Forget me"), user="gone", stream=True)
    client.ok("DELETE", "/users/gone")
    client.send_json("/cases", messages=chat("Do you wrap presents?"), expected="Yes, for free.")
    path = f"/replays/{client.send_json('/replays', model='m')['id']}"
    eventually(lambda: client.read(path)["finished_at"])


def _other_tables(client, llm, dify, settings):
    dify.rate(dify.say("Where is my voucher?"), "dislike", "It never came")
    connection = client.send_json("/dify/connections", base_url=dify.url, api_key=DIFY_KEY)
    client.send_json(f"/dify/connections/{connection['id']}/sync")
    attributes = {"openinference.span.kind": "LLM", "input.value": "Do you sell stamps?"}
    span = {
        "traceId": "ab" * 16,
        "spanId": "cd" * 8,
        "name": "chat",
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
    }
    client.send_json("/v1/traces", resourceSpans=[{"scopeSpans": [{"spans": [span]}]}])
    time.sleep(5)
    llm.script({"passed": True, "score": 90})
    client.send_json("/refine", query="Do you ship to Norway?", draft="Yes.", mode="light")
    rows = settings["data_dir"].parent / "labels.jsonl"
    rows.write_text('{"question": "Do you ship?", "answer": "Yes.", "good": true}')
    command(settings, "calibrate", rows).check_returncode()
    for number in range(3):
        client.write(problem=f"Case {number}")
    client.send_json("/suggestions", system_prompt=SYSTEM["content"], app="admin")
    client.post("/console/sign-in", data={"key": ADMIN_KEY})


def _make_old(settings, name):
    """So that the next start expires the run, and keeps its part in the experiments' totals."""
    then = {"name": name, "then": str(datetime.now() - timedelta(days=100))}
    with closing(database_of(settings)) as db, db.write(None) as session:
        for statement in (
            "UPDATE runs SET created_at = :then, updated_at = :then WHERE name = :name",
            "DELETE FROM timers WHERE kind = 'expire'",
            "INSERT INTO timers VALUES ('expire', :then)",
        ):
            session.execute(sa.text(statement), then)


def fill(settings, llm):
    """Leaves the store as a running one would be: with a holdout, and a reflection that waits."""
    with closing(AgentModel()) as model, closing(FakeDify()) as dify:
        gateway = {"gateway_base_url": model.url, "gateway_api_key": KEY}
        with in_process(settings | gateway) as service:
            client = service.operator
            client.rules(holdout_rate=0.4, reflect_sample_rate=0)
            client.colleague("app", "shop")
            _lessons(client)
            _reported_runs(client, llm)
            _gateway_runs(service, model)
            model.reset()
            _knowledge(service, llm)
            _what_providers_keep(service, model)
            _other_tables(client, llm, dify, settings)
    _make_old(settings, "expired")
    with in_process(settings | {"llm_base_url": None}) as service:
        eventually(lambda: service.operator.get("/runs/expired").status_code == 404, 120)
        service.operator.reflect(run_id="waiting", wait=False)


def main(checkout, folder):
    os.environ["PYTHONPATH"] = str(Path(checkout).resolve())
    folder = Path(folder).resolve()
    folder.mkdir(parents=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        new_database() as url,
        closing(Provider()) as llm,
    ):
        settings = base_settings(Path(scratch) / "data", url, llm)
        fill(settings, llm)
        with in_process(settings | {"llm_base_url": None}) as service:
            command(settings, "backup", folder / "backup.gz").check_returncode()
            (folder / "export.jsonl").write_bytes(service.operator.get("/export").content)
            found = {"now": answers(service.operator)}
            found["later"] = after_later_verdicts(service.operator)
    (folder / "answers.json").write_text(json.dumps(found, ensure_ascii=False), encoding="utf-8")
    (folder / "key.txt").write_text(ADMIN_KEY + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
