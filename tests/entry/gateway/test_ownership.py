"""What a provider keeps for one workspace is out of another's reach, however it is named."""

import gzip
import json
import threading

import pytest

from app.entry.gateway.ownership import Ownership, named_in
from tests.entry.gateway.talking import MESSAGES, RESPONSES, Talk
from tests.support import protocols
from tests.support.agent_model import KEY, AgentModel, says
from tests.support.backups import BACKUPS, backed_up_rows, load_as_it_was
from tests.support.loopback import Http
from tests.support.service import chat, in_thread

pytestmark = pytest.mark.database


@pytest.fixture
def stranger(service):
    return service.gateway_key(service.new_workspace().workspace)


@pytest.fixture(autouse=True)
def from_the_database(request, monkeypatch):
    """As on another replica, which was not there when the ids were given out."""
    if "memory" not in request.node.name:
        monkeypatch.setattr(Ownership, "remember", lambda *given: None)


def respond(client, headers=None, **fields):
    body = {"model": "m", "input": "Where is my tuba?"} | fields
    return client.ok("POST", RESPONSES, json=body, headers=headers)


def ways_to_name(response):
    id, reasoning, item = response["id"], *(x["id"] for x in response["output"])
    bodies = [
        {"previous_response_id": id},
        {"previous_response_id": id, "input": "Say it again"},
        {"input": [{"type": "item_reference", "id": item}]},
        {"input": [{"id": item}, *chat("Again"), {"id": "msg_nobodys"}]},
        {"input": [{"type": "reasoning", "id": reasoning, "summary": []}]},
        {"input": [{"type": "message", "id": item, "role": "assistant", "content": "x"}]},
        {"input": "Hi", "prompt_cache_options": {"comparison_response_id": id}},
    ]
    routes = [
        RESPONSES,
        f"{RESPONSES}/compact",
        f"{RESPONSES}/input_tokens",
        "/v1/chat/completions",
    ]
    return [
        *(("POST", route, {"model": "m"} | body) for route in routes for body in bodies),
        *((method, f"{RESPONSES}/{id}", None) for method in ("GET", "DELETE")),
        ("GET", f"{RESPONSES}/{id}/input_items", None),
        ("POST", f"{RESPONSES}/{id}/cancel", None),
        ("POST", "/v1/conversations", {"items": [{"type": "item_reference", "id": item}]}),
        ("GET", f"/v1/conversations/conv_nobodys/items/{item}", None),
    ]


def statuses(client, requests, **options):
    return {
        client.request(how, path, json=body, **options).status_code for how, path, body in requests
    }


@pytest.mark.parametrize("headers", [None, {"X-Hindsight": "off"}])
def test_no_field_of_any_route_leads_to_anothers_response(agent, stranger, model, headers):
    requests = ways_to_name(respond(agent, headers))
    assert statuses(stranger, requests, headers=headers) == {404} and len(model.visits) == 1
    assert statuses(agent, requests) == {200}


def test_a_name_that_a_caller_chooses_makes_nothing_theirs(agent, stranger):
    response = respond(agent)
    respond(stranger, {"X-Conversation-Id": response["id"], "X-Run-Id": response["id"]})
    assert statuses(stranger, ways_to_name(response)) == {404}
    assert agent.get(f"{RESPONSES}/{response['id']}").is_success


def test_the_owner_stays_through_erasure_and_expiry(service, admin, agent, stranger):
    erased, expired = respond(agent, user="ann"), respond(agent)
    admin.ok("DELETE", "/users/ann")
    service.expire(admin, days=100)
    assert admin.read("/conversations")["items"] == []
    assert statuses(stranger, [*ways_to_name(erased), *ways_to_name(expired)]) == {404}
    assert agent.delete(f"{RESPONSES}/{erased['id']}").is_success


@pytest.mark.parametrize("made", ["through us", "at the provider"])
def test_a_conversation_is_guarded_whatever_else_it_is_called(agent, stranger, made):
    id = (
        agent.send_json("/v1/conversations")["id"]
        if made == "through us"
        else f"conv_{agent.workspace}"
    )
    respond(agent, {"X-Conversation-Id": "ticket-1"}, conversation=id)
    item = agent.send_json(f"/v1/conversations/{id}/items", items=chat("A secret"))["id"]
    requests = [
        ("GET", f"/v1/conversations/{id}/items", None),
        ("DELETE", f"/v1/conversations/{id}", None),
        *(("POST", RESPONSES, {"input": "Hi", "conversation": x}) for x in (id, {"id": id})),
        ("POST", RESPONSES, {"input": [{"id": item}]}),
    ]
    assert (statuses(stranger, requests), statuses(agent, requests)) == ({404}, {200})


def test_a_key_of_another_domain_is_refused(service, admin, agent):
    retail, bank = (service.gateway_key(admin.workspace, domains=[x]) for x in ("retail", "bank"))
    requests = ways_to_name(respond(retail))
    assert [statuses(x, requests) for x in (bank, retail, agent)] == [{404}, {200}, {200}]


def test_a_thread_is_guarded(agent, stranger, model):
    (talk := Talk(agent, model, "thread", stream=True)).ask("Where is my tuba?")
    named = {"previous_message_id": talk.last_id}
    requests = [
        ("POST", MESSAGES, {"messages": chat("Hi"), x: named}) for x in ("thread", "diagnostics")
    ]
    assert statuses(stranger, requests) == {404}


def test_a_body_that_we_cannot_read_does_not_pass_unchecked(agent, stranger, model):
    id = respond(agent)["id"]
    for odd in ("[" * 5000 + "]" * 5000, "1" * 5000, "1,"):
        body = f'{{"previous_response_id": "{id}", "x": {odd}}}'
        assert stranger.post(RESPONSES, content=body).status_code == 422
    packed = gzip.compress(json.dumps({"previous_response_id": id}).encode())
    assert (
        stranger.post(RESPONSES, content=packed, headers={"Content-Encoding": "gzip"}).status_code
        == 404
    )


def test_memory_guards_a_response_that_is_still_being_written(agent, stranger, model):
    whole, released = protocols.response(says("In Oslo.")), threading.Event()

    def slowly():
        first, *rest = protocols.response_events(whole)
        yield first
        released.wait(30)
        yield from rest

    model.reply = lambda request: Http(body=slowly())
    with agent.stream("POST", RESPONSES, json={"input": "Where is it?", "stream": True}) as reply:
        next(reply.iter_bytes())
        assert stranger.post(f"{RESPONSES}/{whole['id']}/cancel").status_code == 404
        released.set()


def test_while_the_lookup_is_slow_only_memory_can_let_an_id_pass(
    remote_embeddings, with_gateway, model, monkeypatch
):
    settings, released = remote_embeddings | with_gateway, threading.Event()
    with in_thread(settings) as service:
        earlier = respond(service.gateway_key())
    with in_thread(settings | {"gateway_retrieval_seconds": 0.5}) as service:
        agent, stranger = service.gateway_key(), service.gateway_key("other")
        own = respond(agent)
        monkeypatch.setattr(Ownership, "_read", lambda *given: released.wait(30) and {})
        found = [x.get(f"{RESPONSES}/{y['id']}") for x in (agent, stranger) for y in (own, earlier)]
        # An item that brings its own text needs nothing of the provider's.
        copied = agent.post(RESPONSES, json={"input": [*earlier["output"], *chat("And now?")]})
        released.set()
    assert [reply.status_code for reply in (*found, copied)] == [200, 503, 404, 503, 200]


def test_a_stored_response_is_fetched_from_the_provider_that_has_it(service, agent, model):
    second = AgentModel()
    service.operator.send_json(
        "/providers", name="second", base_url=second.url, api_key=KEY, models=["two"]
    )
    agent.read(f"{RESPONSES}/{respond(agent, model='two')['id']}")
    second.close()
    assert (len(second.visits), model.visits) == (2, [])


def test_what_a_released_version_knew_has_its_owner_and_goes_on(
    unmigrated, start, with_gateway, model
):
    [folder] = (x for x in BACKUPS if x.name == "0011")
    load_as_it_was(unmigrated, folder.name, rows := backed_up_rows(folder))
    names = [row["name"] for table, row in rows if table == "run_aliases"]
    kept = [f"{RESPONSES}/{name}" for name in names if name.startswith("resp_")]
    service = start(unmigrated | with_gateway | {"llm_base_url": None})
    service.operator.ok("PATCH", "/providers/second", json={"base_url": model.url, "api_key": KEY})
    requests = [("GET", path, None) for path in (*kept, "/v1/conversations/conv_kept")]
    assert len(requests) == 3 and statuses(service.gateway_key("other"), requests) == {404}
    assert statuses(service.gateway_key(), requests) == {200}


@pytest.mark.parametrize("stream", [False, True])
def test_a_chain_whose_user_alternates_is_whole_and_either_can_erase_their_turns(
    admin, agent, model, stream
):
    talk = Talk(agent, model, "previous_response_id", stream=stream)
    for number in range(4):
        talk.fields["user"] = ("ann", "bob")[number % 2]
        talk.ask(f"Question {number}")
    assert talk.recorded(admin) == [[f"Question {n}", "Certainly."] for n in range(4)]
    admin.ok("DELETE", "/users/bob")
    assert [run[0] for run in talk.recorded(admin)] == ["Question 0", "Question 2"]


def test_ids_that_are_not_stored_are_nobodys(agent, stranger, model):
    whole = protocols.response(says("Hi."))
    model.reply = lambda request: Http(body=whole)
    respond(agent, store=False), respond(stranger, store=False)
    assert respond(agent, store=False, input=[*chat("Hello"), *whole["output"], *chat("More")])


def test_an_id_counts_as_asked_for_wherever_else_it_stands():
    request = {
        "previous_response_id": "a",
        "input": [{"id": x, "role": "user", "content": "Hi"} for x in "ab"],
    }
    assert named_in(request) == {"a": True, "b": False}
