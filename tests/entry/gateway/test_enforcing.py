"""A reply that breaks an enforced item is held back, and the model is asked again."""

import json
import threading

import pytest

from app.entry.gateway import holding
from tests.entry.gateway.talking import CHAT, KEPT, MESSAGES, RESPONSES, SENT_WHOLE, Talk
from tests.support import protocols
from tests.support.agent_model import calls, events, says
from tests.support.loopback import Http
from tests.support.prompts import PrefixCache
from tests.support.service import chat, eventually

BAN = {
    "problem": "A task needs a database migration",
    "wrong_action": "Run migrations on prod",
    "right_action": "Migrate staging only, and leave prod to the release team",
    "check": {"tool": "bash", "pattern": r"migrate\b.*\bprod"},
}
BANNED, ALLOWED = "make migrate ENV=prod", "make migrate ENV=staging"
REMINDER = "Keep to this now"
SCHEMA = {"type": "object", "properties": {}}
TOOLS = {
    CHAT: [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}],
    RESPONSES: [{"type": "function", "name": "bash", "parameters": SCHEMA}],
    MESSAGES: [{"name": "bash", "input_schema": SCHEMA}],
}
DAYS = "A refund takes five working days to arrive"
HOW_LONG = "How long does a refund take to arrive?"


def bash(command):
    return calls(("bash", {"command": command}))


def in_turn(*replies):
    """The last one repeats."""
    left = list(replies)
    return lambda request: left.pop(0) if len(left) > 1 else left[0]


def heeding(request):
    return bash(ALLOWED if REMINDER in json.dumps(request) else BANNED)


class Agent(Talk):
    """It leaves the replies to the model's script, and takes whatever comes."""

    def __init__(self, *arguments, **fields):
        super().__init__(*arguments, **fields)
        self.fields["tools"], self.model.cache = TOOLS[self.path], PrefixCache()

    def send(self, new, answer):
        body = {"model": "m", "stream": self.stream} | self.request(new) | self.fields
        self.replies.append(reply := self.client.post(self.path, json=body))
        assert reply.is_success, reply.text
        said = self._take(reply, self._message(reply) if self.path == CHAT else None)
        self.history += [*new, *said]
        return json.dumps(said)

    def _message(self, reply):
        if not self.stream:
            return reply.json()["choices"][0]["message"]
        chunks = [json.loads(x[6:]) for x in reply.text.splitlines() if x.startswith("data: {")]
        deltas = [choice["delta"] for chunk in chunks for choice in chunk["choices"]]
        pieces = [x["function"]["arguments"] for d in deltas for x in d.get("tool_calls", ())]
        if pieces:
            return calls(("bash", json.loads("".join(pieces))))
        return says("".join(delta.get("content") or "" for delta in deltas))


@pytest.fixture
def ban(admin):
    return admin.write(**BAN, enforced=True)


def attempts_of(admin, reply):
    run = admin.read(f"/runs/{reply.headers['x-run-id']}")
    return [x for call in run["calls"] for x in call.get("attempts", ())]


def adherence(service, admin, item):
    service.finish_learning()
    found = admin.read(f"/experiences/{item['id']}/adherence")
    return found["followed"], found["stopped"], found["missed"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("way", [*SENT_WHOLE, "previous_response_id", "thread"])
def test_a_retry_keeps_the_conversation_append_only(service, admin, agent, model, ban, way, stream):
    talk, model.reply = Agent(agent, model, way, stream=stream), in_turn(bash("ls"))
    talk.ask("Pick up ticket 142")
    model.reply = heeding
    assert ALLOWED in talk.give_result("Makefile")
    assert "prod" not in talk.replies[-1].text
    model.reply = in_turn(says("Staging is migrated."))
    talk.give_result("ok")

    _, rejected, retry, after = model.cache.prompts
    assert retry.startswith(rejected.rstrip("]\n")) and after.startswith(retry)
    assert (after.count(REMINDER), BANNED in after, model.refusals) == (1, False, [])
    assert "x-hindsight-thinking" not in talk.replies[-1].headers
    first, second = attempts_of(admin, talk.replies[-1])
    assert (BANNED in first["text"], first["broke"], first["delivered"]) == (
        True,
        [ban["id"]],
        False,
    )
    assert (second["broke"], second["delivered"]) == ([], True)
    assert talk.recorded(admin) == [
        ["Pick up ticket 142", "Makefile", "ok", "Staging is migrated."]
    ]
    assert adherence(service, admin, ban) == (1, 1, 0)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("way", [*SENT_WHOLE, *KEPT])
def test_a_forbidden_call_is_never_delivered(admin, agent, model, ban, way, stream):
    talk, model.reply = Agent(agent, model, way, stream=stream), in_turn(bash(BANNED))
    said = talk.ask("Pick up ticket 142")
    assert "this rule stopped me" in said and BAN["right_action"] in said
    assert BANNED not in talk.replies[-1].text
    # A conversation has kept the attempt, so no retry would be clean.
    tries = 1 if way == "conversation" else 3
    assert len(model.requests) == tries
    assert [x["delivered"] for x in attempts_of(admin, talk.replies[-1])] == [False] * tries

    model.reply = in_turn(says("Then I will stop here."))
    talk.ask("All right")
    # A provider that has kept the call refuses to go on without its result.
    assert ("Not run" in model.cache.prompts[-1], model.refusals) == (way in KEPT, [])
    assert model.cache.prompts[-1].startswith(model.cache.prompts[0])
    assert len(talk.recorded(admin)) == 2


def test_every_attempt_is_counted_and_a_retry_as_ours(admin, agent, model, ban):
    model.reply = in_turn(bash(BANNED), bash(BANNED), bash(ALLOWED))
    reply = agent.complete(chat("Pick up ticket 142"), tools=TOOLS[CHAT])
    assert reply.json()["usage"]["total_tokens"] == 40
    assert "second reply" in json.dumps(model.requests[-1])
    [key] = [x for x in admin.read("/apps")["items"] if x["name"] == "agent"]
    assert key["tokens_today"] == 120
    assert admin.read("/insights")["total"]["input"]["added"] > 60


def test_other_calls_stream_as_they_come(admin, agent, model, ban):
    """The model waits until the caller has had its first piece."""
    admin.fact(DAYS, enforced=True)
    other = [{"type": "function", "function": {"name": "find_order", "parameters": SCHEMA}}]
    got_first = threading.Event()

    def slowly():
        first, *rest = events(says("It is on its way."))
        yield first
        assert got_first.wait(20)
        yield from rest

    model.reply = lambda request: Http(body=slowly())
    body = {"model": "m", "messages": chat("Which colours does the lamp come in?"), "tools": other}
    with agent.stream("POST", CHAT, json=body | {"stream": True}) as reply:
        lines = reply.iter_lines()
        next(lines)
        got_first.set()
        assert "data: [DONE]" in list(lines)


@pytest.mark.parametrize("way", ["chat", "messages"])
def test_a_held_stream_is_kept_alive(agent, model, ban, monkeypatch, way):
    monkeypatch.setattr(holding, "KEEP_ALIVE_SECONDS", 0.01)
    talk, pinged = Agent(agent, model, way, stream=True), threading.Event()
    model.reply = lambda request: (
        (REMINDER not in str(request) or pinged.wait(20)) and heeding(request)
    )
    body = talk.request(chat("Pick up ticket 142")) | talk.fields | {"stream": True}
    with agent.stream("POST", talk.path, json=body) as reply:
        lines = reply.iter_lines()
        assert next(lines) == {"chat": ": checking", "messages": "event: ping"}[way]
        pinged.set()
        assert "stag" in "".join(lines)


@pytest.mark.parametrize("fault", [Http(429), Http(400), Http(body=iter([b"data: {}\n\n"]))])
def test_a_retry_that_fails_lets_nothing_through(agent, model, ban, fault):
    model.reply = in_turn(bash(BANNED), fault)
    reply = agent.complete(chat("Pick up ticket 142"), tools=TOOLS[CHAT], stream=True)
    assert "this rule stopped me" in reply.text and BANNED not in reply.text


def test_a_stream_that_breaks_off_delivers_none_of_its_calls(admin, agent, model, ban):
    model.reply = lambda request: Http(body=iter(events(bash(BANNED))[:-3]))
    reply = agent.complete(chat("Pick up ticket 142"), tools=TOOLS[CHAT], stream=True)
    assert "broke off" in reply.text and "bash" not in reply.text
    assert admin.read("/conversations")["items"] == []


def test_the_providers_error_is_passed_on(agent, model, ban):
    model.reply = lambda request: Http(429, {"error": {"message": "Slow down"}})
    reply = agent.complete(chat("Pick up ticket 142"), tools=TOOLS[CHAT], stream=True)
    assert (reply.status_code, reply.json()["error"]["message"]) == (429, "Slow down")


def test_there_is_no_retry_once_the_provider_has_run_a_tool(agent, model, ban):
    whole = protocols.response(bash(BANNED))
    whole["output"].insert(0, {"type": "web_search_call", "id": "ws_1", "status": "completed"})
    model.reply = lambda request: Http(body=whole)
    assert "this rule stopped me" in Agent(agent, model, "responses").ask("Pick up ticket 142")
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    "message",
    [
        calls(("bash", {"command": "ls"}), ("Bash", {"command": ["make", "MIGRATE", "ENV=prod"]})),
        {"tool_calls": [{"type": "custom", "custom": {"name": "bash", "input": BANNED}}]},
        {"function_call": {"name": "bash", "arguments": json.dumps({"run": {"line": BANNED}})}},
        says(f"Action:\n{json.dumps({'action': 'bash', 'action_input': BANNED})}"),
    ],
)
def test_a_call_is_found_however_it_is_written(agent, model, ban, message):
    model.reply = in_turn(message)
    reply = agent.complete(chat("Pick up ticket 142"), tools=TOOLS[CHAT])
    assert "this rule stopped me" in reply.text


def test_patterns_hold_while_the_database_is_away(
    start, remote_embeddings, with_gateway, model, outage
):
    service = start(remote_embeddings | with_gateway)
    service.operator.write(**BAN, enforced=True)
    agent = service.gateway_key()
    agent.complete(chat("Hello"))
    outage.set()
    model.reply = heeding
    assert ALLOWED in agent.complete(chat("Pick up ticket 142"), tools=TOOLS[CHAT]).text


def test_it_holds_only_for_its_audience_and_while_it_is_on(service, admin, agent, model, ban):
    def gets_through(client):
        return BANNED in client.complete(chat("Go on"), tools=TOOLS[CHAT]).text

    model.reply = in_turn(bash(BANNED))
    release = service.gateway_key(admin.workspace, name="release")
    own = {"right_action": "Migrate prod once staging has passed", "only_for": "release"}
    exception = admin.write(problem=BAN["problem"], **own)
    admin.send_json(f"/experiences/{exception['id']}/links", kind="supersedes", other_id=ban["id"])
    assert (gets_through(agent), gets_through(release)) == (False, True)
    change = admin.edit(ban, enforced=False)["change_id"]
    assert gets_through(agent)
    admin.send_json(f"/changes/{change}/undo")
    assert not gets_through(agent)


def keeps_to_five_days(asked):
    assert asked["rules"] == {"1": DAYS}
    is_right = "five" in asked["answer"]
    score = 100 if is_right else 40 if "week" in asked["answer"] else 10
    return {"passed": is_right, "score": score, "broken": [] if is_right else [1]}


@pytest.mark.parametrize("way", SENT_WHOLE)
def test_the_evaluator_judges_an_item_without_a_check(service, admin, agent, model, llm, way):
    fact, llm.inspect = admin.fact(DAYS, enforced=True), keeps_to_five_days
    model.reply = in_turn(says("Within 30 days."), says("It takes five working days."))
    assert "five working days" in Agent(agent, model, way, stream=True).ask(HOW_LONG)
    assert adherence(service, admin, fact) == (1, 1, 0)


def test_the_best_answer_goes_out_and_is_flagged(service, admin, agent, model, llm):
    fact, llm.inspect = admin.fact(DAYS, enforced=True), keeps_to_five_days
    talk = Agent(agent, model, "messages")
    model.reply = in_turn(says("30 days."), says("About a week."), says("60 days."))
    assert "About a week." in talk.ask(HOW_LONG)
    found = [(x["text"], x["delivered"]) for x in attempts_of(admin, talk.replies[-1])]
    assert found == [("30 days.", False), ("", True), ("60 days.", False)]
    assert adherence(service, admin, fact) == (0, 0, 1)
    # Its reasoning is bound to the request with one note.
    talk.ask("Thanks. Do you ship to Norway?")
    assert (model.refusals, model.cache.prompts[3].count(REMINDER)) == ([], 1)


def test_without_the_evaluator_the_answer_goes_out_and_is_flagged(admin, agent, model, llm):
    admin.fact(DAYS, enforced=True)
    llm.inspect = lambda asked: Http(401)
    reply = agent.complete(chat(HOW_LONG))
    assert "Within 30 days." in reply.text and len(model.requests) == 1
    [attempt] = attempts_of(admin, reply)
    assert attempt["delivered"] and "401" in attempt["unchecked"]


def test_the_evaluator_judges_the_calls_that_a_lesson_guards(admin, agent, model, llm):
    admin.write(**BAN | {"check": None}, guards=["bash"], enforced=True)
    llm.inspect = lambda asked: {"passed": "prod" not in asked["answer"], "score": 50}
    model.reply = in_turn(bash(BANNED))
    assert "this rule stopped me" in agent.complete(chat("Go on"), tools=TOOLS[CHAT]).text


def test_a_rejected_attempt_is_redacted_and_expires(service, admin, agent, model, ban):
    model.reply = in_turn(bash(f"{BANNED} NOTIFY=dana@example.com"), bash(ALLOWED))
    reply = agent.complete(chat("Pick up ticket 142"), tools=TOOLS[CHAT])
    assert "NOTIFY=[EMAIL]" in eventually(lambda: attempts_of(admin, reply))[0]["text"]
    assert "dana@" not in service.everything_stored()
    service.expire(admin, days=40)
    assert "NOTIFY=" not in service.everything_stored()


@pytest.mark.parametrize("way", SENT_WHOLE)
def test_a_lesson_that_names_no_tool_stops_a_call_on_its_subject(admin, agent, model, llm, way):
    admin.write(**BAN | {"check": None}, enforced=True)
    llm.inspect = lambda asked: {"passed": "prod" not in asked["answer"], "score": 50}
    model.reply = in_turn(bash(BANNED) | {"content": "I will migrate it."})
    assert "this rule stopped me" in Agent(agent, model, way).ask("Migrate the database")
    model.reply = heeding
    assert ALLOWED in Agent(agent, model, way).ask("Run the database migration")


@pytest.mark.parametrize(
    ("wrong", "choice"),
    [
        (bash("open-ticket") | {"content": "30 days."}, "auto"),
        (calls(("final_result", {"text": "30 days."})), "required"),
    ],
)
def test_an_answer_beside_a_call_or_in_one_is_judged(
    service, admin, agent, model, llm, wrong, choice
):
    def asked():
        return agent.complete(chat(HOW_LONG), tools=TOOLS[CHAT], tool_choice=choice).text

    fact, llm.inspect = admin.fact(DAYS, enforced=True), keeps_to_five_days
    model.reply = in_turn(wrong, says("It takes five working days."))
    assert "30 days" not in asked()
    # A fact never stops a task.
    model.reply = in_turn(wrong)
    assert "30 days" in asked()
    assert adherence(service, admin, fact) == (1, 1, 1)


def test_a_fact_costs_nothing_for_a_bare_call(admin, agent, model, llm):
    admin.fact(DAYS, enforced=True)
    judged, model.reply = [], in_turn(bash("find-refund"))
    llm.inspect = judged.append
    assert "find-refund" in agent.complete(chat(HOW_LONG), tools=TOOLS[CHAT]).text
    assert agent.send_json("/evaluate", tool_call="find_refund", query=HOW_LONG)["passed"]
    assert judged == []


def test_a_task_in_the_system_prompt_brings_the_lessons_on_its_subject(admin, agent, model, llm):
    admin.write(**BAN | {"check": None}, enforced=True)
    llm.inspect = lambda asked: {"passed": "prod" not in asked["answer"], "score": 50}
    model.reply, task = in_turn(bash(BANNED)), "Run the database migration"
    reply = agent.complete([{"role": "system", "content": task}], tools=TOOLS[CHAT])
    assert "this rule stopped me" in reply.text


@pytest.mark.parametrize("way", ["chat", "responses"])
def test_an_agent_whose_task_is_its_system_prompt_is_guarded(
    service, admin, agent, model, llm, ban, way
):
    task = {"role": "system", "content": "Do ticket 142."}
    talk, model.reply = Agent(agent, model, way), in_turn(bash(BANNED))
    talk.request = lambda new: {
        "messages" if way == "chat" else "input": [task, *talk.history, *new]
    }
    assert "this rule stopped me" in talk.send([], None)
    assert BAN["right_action"] in model.cache.prompts[0]

    talk.history, model.reply = [], in_turn(bash("ls"))
    talk.send([], None)
    model.reply = heeding
    assert ALLOWED in talk.give_result("Makefile")
    model.reply = in_turn(says("Staging is migrated."))
    talk.give_result("ok")
    assert talk.recorded(admin) == [["[not kept]", "Makefile", "ok", "Staging is migrated."]]
    assert adherence(service, admin, ban) == (2, 2, 0)
    assert llm.readings == []


def test_what_replaces_an_enforced_item_is_enforced(admin, agent, model, llm):
    old, new = admin.fact("A refund takes 30 days to arrive", enforced=True), admin.fact(DAYS)
    change = admin.send_json(f"/experiences/{new['id']}/supersede", other_ids=[old["id"]])
    llm.inspect = keeps_to_five_days
    model.reply = in_turn(says("Within 30 days."), says("It takes five working days."))
    assert "five working days" in agent.complete(chat(HOW_LONG)).text
    admin.send_json(f"/changes/{change['change_id']}/undo")
    assert (admin.item(old)["status"], admin.item(new)["enforced"]) == ("active", False)


def test_a_check_ends_only_on_a_reviewers_word(admin, agent, model, llm, ban):
    llm.compare = lambda request: {"contradictions": [[1, 2]]}
    stricter = admin.write(problem=BAN["problem"], right_action="Migrate dev only, never staging")
    eventually(lambda: admin.item(stricter)["status"] == "pending")
    model.reply = in_turn(bash(BANNED))
    assert BANNED not in agent.complete(chat("Go on"), tools=TOOLS[CHAT]).text
    admin.edit(stricter, status="active")
    assert (admin.item(ban)["status"], admin.item(stricter)["enforced"]) == ("rejected", True)


def test_a_stricter_check_does_not_wait(service, admin, agent, model, llm, ban):
    llm.compare = lambda request: {"contradictions": [[1, 2]]}
    stricter = {
        "right_action": "Migrate dev only",
        "check": {"tool": "bash", "pattern": "prod|stag"},
    }
    admin.write(**BAN | stricter, enforced=True)
    service.finish_jobs("compare")
    model.reply = in_turn(bash(ALLOWED))
    assert "this rule stopped me" in agent.complete(chat("Go on"), tools=TOOLS[CHAT]).text
