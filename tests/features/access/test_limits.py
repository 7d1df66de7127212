"""Keys that are limited to domains, and the hosts that may be connected as Dify."""

import pytest

from tests.support.service import REFUND, REFUND_QUESTION, Client, chat

pytestmark = pytest.mark.database


@pytest.fixture
def lessons(admin):
    return {
        domain: admin.write(domain=domain, right_action=f"Ask the {domain or 'main'} desk")
        for domain in ("shop", "bank", None)
    }


@pytest.fixture
def limited(service, admin):
    admin.rules(selector="off", reflect_sample_rate=0)
    return service.gateway_key(admin.workspace, domains=["shop"])


def test_no_way_of_asking_gives_another_domains_lesson(limited, lessons, llm, model):
    llm.script({"passed": True, "score": 90})
    knowledge = {"knowledge_id": "all", "query": REFUND_QUESTION, "retrieval_setting": {"top_k": 5}}
    seen = [
        limited.retrieve(explain=True),
        limited.lessons(),
        limited.post("/dify/retrieval", json=knowledge).text,
        limited.send_json("/refine", query=REFUND_QUESTION, draft="Soon.", mode="full"),
        llm.prompts(),
        limited.complete(chat(REFUND_QUESTION)).text,
        model.last_body,
    ]
    assert lessons["bank"]["id"] not in repr(seen) and "bank desk" not in repr(seen)
    assert lessons["shop"]["id"] in limited.found() and b"shop desk" in model.last_body
    assert limited.get(f"/experiences/{lessons['bank']['id']}").status_code == 404
    assert limited.post("/retrieve", json={"query": "x", "domain": "bank"}).status_code == 403


def test_it_writes_and_teaches_in_its_own_domain_only(limited, llm):
    assert limited.write(problem="A parcel is lost")["domain"] == "shop"
    assert limited.post("/experiences", json=REFUND | {"domain": "bank"}).status_code == 403
    llm.script({"experiences": [REFUND]})
    assert [lesson["domain"] for lesson in limited.reflect()["experiences"]] == ["shop"]


def test_it_reads_no_run_of_another_domain(admin, limited, llm):
    llm.script({"experiences": [REFUND]})
    reflection = admin.reflect(domain="bank")
    assert limited.get(f"/reflections/{reflection['id']}").status_code in (403, 404)
    assert reflection["id"] not in limited.get("/reflections").text


def test_only_an_apps_key_is_limited_and_the_limit_can_be_lifted(admin, lessons):
    wanted = {"name": "x", "domains": "shop"}
    assert admin.post("/apps", json=wanted | {"role": "reviewer"}).status_code == 422
    made = admin.send_json("/apps", **wanted)
    admin.ok("PATCH", f"/apps/{made['id']}", json={"domains": ""})
    assert len(Client(admin.url, made["key"]).lessons()) == 3


def test_a_workspaces_admin_connects_only_the_hosts_that_the_operator_lists(start, dify):
    wanted = {"name": "shop", "base_url": dify.url, "api_key": "app-key"}
    service = start(dify_hosts="dify.example, other.example:5001")
    refused = service.new_workspace().post("/dify/connections", json=wanted)
    assert (refused.status_code, refused.json()["field"]) == (403, "base_url")
    assert service.operator.post("/dify/connections", json=wanted).is_success
