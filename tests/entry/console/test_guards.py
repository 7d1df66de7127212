import re

import httpx2

from tests.support.service import Client, eventually, in_process


def signed_in(client):
    browser = httpx2.Client(base_url=f"{client.url}/console")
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
    lesson, foreign = reviewer.write(), service.new_workspace().write()
    browser, token = signed_in(reviewer)
    assert (
        browser.post(f"/lessons/{lesson['id']}/delete", data={"csrf": "guess"}).status_code == 403
    )
    for path in ("/rules", "/setup", "/workspace"):
        assert (
            browser.post(path, data=token | {"name": "x", "workspace": "default"}).status_code
            == 403
        )
    assert browser.post(f"/lessons/{foreign['id']}/delete", data=token).status_code == 404
    assert browser.post(f"/lessons/{lesson['id']}/delete", data=token).status_code == 303
    assert "Restore" in browser.get(f"/lessons/{lesson['id']}").text


def test_signing_out_or_revoking_the_key_ends_the_sign_in(admin, reviewer):
    (first, token), (second, _) = signed_in(reviewer), signed_in(reviewer)
    first.post("/sign-out", data=token)
    assert (first.get("/").status_code, second.get("/").status_code) == (303, 200)
    admin.ok("DELETE", f"/apps/{admin.read('/apps')['items'][-1]['id']}")
    assert second.get("/").status_code == 303


def test_the_demo_fills_a_scratch_store_and_leaves_the_real_one_alone(unmigrated, tmp_path, llm):
    with (
        (tmp_path / "out").open("w") as output,
        in_process(unmigrated, output=output, verb=("demo", "--no-browser")) as demo,
    ):
        [key] = eventually(lambda: re.findall(r"#key=(\S+)", (tmp_path / "out").read_text()), 120)
        client = Client(demo.url, key)
        assert {lesson["app"] for lesson in client.lessons()} == {"example"}
        assert len(client.read("/insights", period="day")["by_period"]) > 10
        assert client.read("/insights")["measured"]["overall"]["verdict"] == "helps"
        runs = client.read("/reflections")["items"]
        assert sorted(run["status"] for run in runs) == ["done", "failed"]
        browser, _ = signed_in(client)
        eventually(lambda: "<b>Helps</b>" in browser.get("/review").text)
        assert "I bought a gift card last week" in browser.get("/review").text
        assert "the traffic is simulated" in browser.get("/").text
        assert (
            len(client.read("/conflicts")["items"])
            == len(client.read("/suggestions")["items"])
            == 1
        )
    assert not unmigrated["data_dir"].exists() and llm.chats == []
