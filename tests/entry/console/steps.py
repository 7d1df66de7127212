"""What a person does on a page, and what they find there."""

from playwright.sync_api import expect

from tests.support.service import REFUND_QUESTION, eventually

WRONG, RIGHT = "Within 30 days.", "In five working days."


def button(within, name):
    return within.get_by_role("button", name=name, exact=True).first


def go(control):
    """Clicks it, and waits for the page that it leads to."""
    with control.page.expect_navigation():
        control.click()


def press(within, name):
    go(button(within, name))


def follow(within, name):
    go(within.get_by_role("link", name=name).first)


def unfold(within, words):
    within.locator("summary", has_text=words).first.click()


def fill(within, **values):
    """By each field's name, opening the folds that it is in."""
    for name, value in values.items():
        field = within.locator(f"[name={name}]:not([type=hidden])")
        kind = field.first.evaluate("""field => {
            for (let x = field; (x = x.parentElement.closest("details")); ) x.open = true;
            return field.type;
        }""")
        if kind == "radio":
            field.and_(within.locator(f"[value={value}]")).check()
        elif kind == "checkbox":
            field.first.set_checked(value)
        elif kind == "select-one":
            field.first.select_option(value)
        elif kind == "file":
            field.first.set_input_files(value)
        else:
            field.first.fill(value)


def held_by(form):
    """What its fields hold, but for those that no page may fill in."""
    return form.evaluate("""form => Object.fromEntries(
        [...form.querySelectorAll("input, select, textarea")]
        .filter(x => x.name && !["hidden", "password", "file"].includes(x.type))
        .filter(x => x.type != "radio" || x.checked)
        .map(x => [x.name, x.type == "checkbox" ? x.checked : x.value])
    )""")


def as_file(text, name="a.csv", encoding="utf-8"):
    return {"name": name, "mimeType": "text/plain", "buffer": text.encode(encoding)}


def told(page, words):
    expect(page.get_by_role("status").first).to_contain_text(words)


def refused(page, words=""):
    expect(page.get_by_role("alert").first).to_contain_text(words)


def switch_to(page, workspace):
    with page.expect_navigation():
        page.locator(".account select").select_option(workspace)


def posts_of(page):
    posts = []
    page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
    return posts


def report(app, question=REFUND_QUESTION, answer=WRONG, **fields):
    app.send_json("/reflect", input=question, output=answer, **fields)


def latest_conversation(reader):
    """Its address in the console."""
    return f"/conversations/{eventually(lambda: reader.read('/conversations')['items'])[0]['id']}"


def answers(app):
    return [example["answer"] for example in app.retrieve()["examples"]]


def history(client, item):
    events = client.read(f"/experiences/{item['id']}/history")["items"]
    return [(event["action"], event["actor"], event["reason"]) for event in events]


def key_named(admin, name):
    return [key for key in admin.read("/apps")["items"] if key["name"] == name][-1]
