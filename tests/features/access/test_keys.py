import re

import httpx2
import pytest

from tests.support.service import Client, command, in_process


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Basic dXNlcjpwYXNz"])
def test_a_request_without_a_valid_key_is_refused(service, header):
    reply = httpx2.get(f"{service.url}/experiences", headers={"Authorization": header})
    assert (reply.status_code, reply.headers["content-type"]) == (401, "application/problem+json")
    assert reply.json()["field"] == "Authorization"


def test_keys_are_stored_hashed_and_can_be_revoked(service, admin):
    made = admin.send_json("/apps", name="bot")
    client = Client(service.url, made["key"])
    assert client.lessons() == []
    assert made["key"] not in service.everything_stored()
    admin.ok("DELETE", f"/apps/{made['id']}")
    assert client.get("/experiences").status_code == 401


def test_apps_in_one_workspace_share_lessons_and_others_see_none(service, admin, app):
    lesson = app.write()
    assert admin.colleague("app", "second").retrieve()["experiences"][0]["app"] == "shop"
    stranger = service.new_workspace()
    assert (stranger.found(), stranger.lessons()) == ([], [])
    assert stranger.get(f"/experiences/{lesson['id']}").status_code == 404


def test_only_the_admin_key_crosses_workspaces(service, admin, app):
    app.write()
    elsewhere = {"X-Workspace": admin.workspace.upper()}
    assert len(service.operator.ok("GET", "/experiences", headers=elsewhere)["items"]) == 1
    stranger = service.new_workspace()
    assert stranger.get("/experiences", headers=elsewhere).status_code == 403
    assert (
        stranger.post("/apps", json={"name": "x", "workspace": admin.workspace}).status_code == 403
    )
    assert service.operator.get("/experiences", headers={"X-Workspace": "typo"}).status_code == 404


def test_a_workspace_may_have_a_chinese_name(service):
    service.operator.send_json("/apps", name="机器人", workspace="客服")
    apps = service.operator.ok("GET", "/apps", headers={"X-Workspace": "客服".encode()})
    assert [app["name"] for app in apps["items"]] == ["机器人"]


def test_settings_change_one_rule_and_refuse_a_misspelt_one(admin):
    admin.rules(success_step=0.1)
    assert admin.rules(shadow_mode=True)["success_step"] == 0.1
    reply = admin.patch("/settings", json={"sucess_step": 0.2})
    assert (reply.status_code, reply.json()["field"]) == (422, "sucess_step")
    assert admin.patch("/settings", json={"archive_below": 0.9}).status_code == 422


def test_two_rules_are_checked_against_the_workspace_not_the_defaults(admin):
    admin.rules(archive_below=0.1)
    assert admin.rules(review_above=0.2)["review_above"] == 0.2


def test_the_first_start_prints_an_admin_key_once_and_the_command_replaces_it(
    remote_embeddings, tmp_path
):
    settings = remote_embeddings | {"admin_key": None}
    with (tmp_path / "out").open("w") as output:
        with in_process(settings, output=output):
            pass
        with in_process(settings, output=output) as service:
            [key] = re.findall(r"(?<![\w-])hs_\S+", (tmp_path / "out").read_text())
            assert Client(service.url, key).lessons() == []
            new_key = command(settings, "keys", "reset-admin").stdout.strip()
            assert Client(service.url, key).get("/experiences").status_code == 401
            assert Client(service.url, new_key).lessons() == []
