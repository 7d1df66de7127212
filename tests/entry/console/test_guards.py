"""Who may do what, asked without a browser."""

import re

import httpx2


def signed_in(client):
    browser = httpx2.Client(base_url=f"{client.url}/console", timeout=60)
    reply = browser.post("/sign-in", data={"key": client.key})
    assert (
        reply.status_code == 303
        and "HttpOnly" in reply.headers["set-cookie"]
        and client.key not in reply.headers["set-cookie"]
    )
    return browser, {"csrf": re.search(r'name="csrf" value="(\w+)"', browser.get("/").text)[1]}


def test_only_a_reviewer_or_an_admin_signs_in_and_only_from_our_own_page(app, reviewer):
    def status(key, **headers):
        return httpx2.post(
            f"{app.url}/console/sign-in", data={"key": key}, headers=headers
        ).status_code

    assert [
        status("wrong"),
        status(app.key),
        status(reviewer.key, Origin="http://other.example"),
        status(reviewer.key),
    ] == [401, 403, 403, 303]
    assert httpx2.get(f"{app.url}/console/").headers["location"] == "./sign-in"


def test_an_unknown_address_is_a_page_and_a_form_stays_in_its_keys_workspace(reviewer):
    browser, token = signed_in(reviewer)
    reply = browser.get("/nope")
    assert reply.status_code == 404 and "There is no such page." in reply.text
    assert "没有这个页面" in browser.get("/nope", headers={"Accept-Language": "zh"}).text
    assert browser.get("/review/").headers["location"] == "./../review"
    decision = token | {"decision": "approve", "shown_workspace": "default"}
    assert browser.post("/review", data=decision).status_code == 403


def test_a_form_needs_its_token_its_role_and_its_workspace(service, admin, reviewer):
    item, foreign = reviewer.write(), service.new_workspace().write()
    browser, token = signed_in(reviewer)
    assert browser.post(f"/knowledge/{item['id']}/bin", data={"csrf": "guess"}).status_code == 403
    key = f"/settings/apps/{admin.read('/apps')['items'][0]['id']}"
    for_admins = [
        *("/settings", "/settings/apps", key, f"{key}/revoke", "/holdout", "/workspace"),
        *("/settings/dify/download", "/settings/dify/connections", "/settings/models"),
    ]
    assert {browser.post(path, data=token).status_code for path in for_admins} == {403}
    for path in ("/settings/apps", key, "/settings/models"):
        assert browser.get(path).status_code == 403
    assert "Only an admin can change these." in browser.get("/settings").text
    assert browser.get(f"/knowledge/{foreign['id']}").status_code == 404
    assert browser.post(f"/knowledge/{foreign['id']}/bin", data=token).status_code == 404
    assert browser.post(f"/knowledge/{item['id']}/bin", data=token).status_code == 303


def test_a_workspaces_admin_reaches_no_provider_and_no_other_workspace(service, admin, app):
    browser, token = signed_in(service.new_workspace())
    for path in ("", "/default", "/default/remove"):
        assert browser.post(f"/settings/models{path}", data=token).status_code == 403
    admin.fact("We close at 5")
    export = browser.get("/knowledge/export/knowledge.csv", params={"workspace": admin.workspace})
    assert export.status_code == 403
    app.send_json("/reflect", input="Hello there", output="Hello.")
    [found] = admin.read("/conversations")["items"]
    [run] = admin.read(f"/conversations/{found['id']}")["runs"]
    assert browser.get(f"/conversations/{found['id']}").status_code == 404
    said = token | {"question": "Hello", "answer": "Go away."}
    for act in ("wrong", "keep", "again", "undo"):
        assert browser.post(f"/answers/{run['id']}/{act}", data=said).status_code == 404


def test_a_form_that_is_sent_twice_acts_once(admin):
    browser, token = signed_in(admin)
    form = token | {"name": "bot", "once": "a", "shown_on": "/settings/apps"}
    first, second = (
        browser.post("/settings/apps", data=form, follow_redirects=True).text for _ in range(2)
    )
    assert "Copy the key now" in first and "nothing was done twice" in second
    assert [key["name"] for key in admin.read("/apps")["items"]] == ["boss", "bot"]


def test_signing_out_or_revoking_the_key_ends_the_sign_in(admin, reviewer):
    (first, token), (second, _) = signed_in(reviewer), signed_in(reviewer)
    first.post("/sign-out", data=token)
    assert (first.get("/").status_code, second.get("/").status_code) == (303, 200)
    admin.ok("DELETE", f"/apps/{admin.read('/apps')['items'][-1]['id']}")
    assert second.get("/").status_code == 303
