"""From a store with nothing in it to a corrected answer, without leaving the browser."""

import re
from contextlib import closing

from playwright.sync_api import expect

from tests.entry.console.steps import RIGHT, WRONG, fill, follow, press, refused, told, unfold
from tests.support.agent_model import KEY, says
from tests.support.loopback import Http, Loopback
from tests.support.service import REFUND_QUESTION, Client, chat, in_process


class WebSite(Loopback):
    def answer(self, path, params, body, headers):
        return Http(404, b"<h1>Not found</h1>")


def follows_its_prompt(request):
    if "response_format" in request:
        return says('{"corrects": false, "experiences": []}')
    return says(RIGHT if RIGHT in str(request["messages"]) else WRONG)


def ask(agent):
    return agent.complete(chat(REFUND_QUESTION)).json()["choices"][0]["message"]["content"]


def test_from_the_printed_link_to_an_answer_that_stays_right(
    visit, remote_embeddings, model, tmp_path
):
    bare = remote_embeddings | {"llm_base_url": None, "llm_model": None}
    model.reply = follows_its_prompt
    with (
        (tmp_path / "out").open("w") as output,
        in_process(bare, output=output, verb=("serve", "--link")) as service,
        closing(WebSite()) as site,
    ):
        [link] = re.findall(r"http\S+#link=\S+", (tmp_path / "out").read_text())
        page, late = (visit(Client(service.url, ""), "/sign-in") for _ in range(2))
        page.goto(link)
        expect(page.locator("h1")).to_have_text("Welcome")
        late.goto(link)
        refused(late, "This link has been used")

        follow(page, "Add a model")
        for address, key in ((model.url, "sk-mistyped"), (site.url, KEY)):
            fill(page, base_url=address, api_key=key, model="m")
            press(page, "Test and save")
            refused(page, "Nothing was saved")
            assert key not in page.content()
            assert service.operator.read("/providers")["items"] == []
        fill(page, base_url=model.url, api_key=KEY)
        press(page, "Test and save")
        told(page, "The model answered, and is saved.")

        page.get_by_label("Name", exact=False).first.fill("Support bot")
        page.get_by_label("Customers, or anyone").check()
        press(page, "Add the app")
        address, key = (x.input_value() for x in page.locator(".copyable input").all())
        assert address == f"{service.url}/v1" and KEY not in page.content()
        expect(page.locator("#first-call")).to_contain_text("Waiting for the first call")
        agent = Client(address.removesuffix("/v1"), key)
        assert ask(agent) == WRONG
        expect(page.locator("#first-call")).to_contain_text("It is connected.")

        follow(page, "See its conversations")
        follow(page, REFUND_QUESTION)
        unfold(page, "This was wrong")
        page.get_by_label("What should it have said?").fill(RIGHT)
        press(page, "Save the correction")
        press(page, "Ask again")
        expect(page.locator("#new-answer .bubble")).to_contain_text(RIGHT)
        assert ask(agent) == RIGHT

        follow(page.locator("nav.main"), "Tests")
        follow(page, "Start the tests")
        press(page, "Start")
        expect(page.get_by_role("status")).to_have_text("Passed 1")

        page.goto("/console/settings/models")
        press(page, "Test it")
        expect(page.locator(".notice.good")).to_be_visible()
        assert KEY not in page.content()
        assert [x["trusted"] for x in service.operator.read("/apps")["items"]] == [False]
        page.close()
    assert KEY not in (tmp_path / "out").read_text()
