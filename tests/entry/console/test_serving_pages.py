import re

from playwright.sync_api import expect

from tests.entry.console.test_in_a_browser import press
from tests.support.service import REFUND_QUESTION, eventually


def test_without_a_model_the_form_asks_for_examples_and_keeps_them(visit, start):
    client = start(llm_base_url=None).operator
    page = visit(client, "/library/new")
    expect(page.get_by_text("Give two or three examples")).to_be_visible()
    page.get_by_label("When").fill("A shipment is lost")
    page.get_by_label("Do", exact=True).fill("Open a claim")
    page.get_by_label("Example questions").fill("My parcel never came\n\n快递丢了")
    page.get_by_label("Matters before these tools").fill("refund, reship")
    page.get_by_label("Valid until").fill("2099-01-31T12:00")
    press(page, "Save")
    page.get_by_text("Edit", exact=True).click()
    press(page, "Save")
    [lesson] = client.lessons()
    assert [t["text"] for t in lesson["triggers"]] == ["My parcel never came", "快递丢了"]
    assert (lesson["guards"], lesson["expires_at"], lesson["version"]) == (
        ["refund", "reship"],
        "2099-01-31T12:00:00Z",
        1,
    )


def test_a_reviewer_sees_and_removes_the_models_hints(visit, reviewer, llm):
    llm.hints = lambda lesson: {"english": ["Any news on my money?"]}
    lesson = reviewer.write()
    eventually(lambda: reviewer.lesson(lesson)["triggers"])
    page = visit(reviewer, f"/lessons/{lesson['id']}")
    expect(page.get_by_text("By the model", exact=True)).to_be_visible()
    press(page, "Remove")
    expect(page.get_by_role("status")).to_contain_text("removed")
    assert reviewer.lesson(lesson)["triggers"] == []


def test_the_playground_takes_a_conversation_and_names_the_real_reason(visit, reviewer):
    lesson = reviewer.write()
    reviewer.write(right_action="Look in the ledger", status="pending")
    page = visit(reviewer, "/playground")
    page.get_by_label("A user's question").fill("yes")
    page.get_by_text("In a conversation").click()
    page.get_by_label("What was said before").fill(f"{REFUND_QUESTION}\nAgent: Shall I look?")
    press(page, "Show the lessons")
    expect(page.locator("pre")).to_contain_text("get_refund_status")
    expect(page.get_by_text("It is waiting for review")).to_be_visible()
    press(page, "Irrelevant")
    expect(page.get_by_text("Marked irrelevant for this question")).to_be_visible()
    assert [t["text"] for t in reviewer.lesson(lesson)["triggers"]] == [REFUND_QUESTION]


def test_old_rules_are_retired_from_the_new_ones_page(visit, reviewer):
    *old, new = (
        reviewer.write(problem=problem, right_action=f"签收{period}内可以退货")
        for problem, period in (
            ("用户想退货", "七天"),
            ("衣服不合身", "一周"),
            ("用户询问退货期限", "15天"),
        )
    )
    page = visit(reviewer, f"/lessons/{new['id']}")
    page.get_by_role("link", name="Others on this subject").click()
    expect(page.locator(".list .tag.warn")).to_have_count(2)
    page.wait_for_load_state()
    page.get_by_label("All", exact=True).check()
    press(page, "Retire ticked")
    expect(page.get_by_role("status")).to_contain_text("retired")
    assert [reviewer.lesson(x)["status"] for x in old] == ["rejected", "rejected"]


def test_the_selector_and_the_hints_are_switched_on_the_rules_page(visit, admin):
    page = visit(admin, "/rules")
    page.locator("[name=selector]").select_option("inline")
    page.locator("[name=write_hints]").uncheck()
    press(page, "Save")
    expect(page.get_by_role("status")).to_contain_text("Example questions: On → Off")
    rules = admin.read("/settings")
    assert (rules["selector"], rules["write_hints"]) == ("inline", False)


def test_the_playground_offers_no_new_lesson_where_one_is_only_kept_out(visit, reviewer):
    lesson = reviewer.write(domain="bank")
    page = visit(reviewer, "/playground")
    page.get_by_label("A user's question").fill(REFUND_QUESTION)
    page.get_by_label("Domain").fill("shop")
    press(page, "Show the lessons")
    expect(page.get_by_text("It belongs to another domain")).to_be_visible()
    expect(page.get_by_role("link", name="Write a lesson")).to_have_count(0)
    page.get_by_role("link", name=lesson["problem"]).click()
    expect(page.locator("dd.do")).to_have_text(lesson["right_action"])


def test_the_playgrounds_figures_agree_with_its_decisions(visit, reviewer):
    lesson = reviewer.write()
    companion = reviewer.write(problem="An invoice is wrong", right_action="Reissue it")
    reviewer.send_json(
        f"/experiences/{lesson['id']}/links", kind="goes_with", other_id=companion["id"]
    )
    reviewer.write(problem="The user asks when a parcel will arrive", right_action="Track it")
    page = visit(reviewer, "/playground")
    page.get_by_label("A user's question").fill(REFUND_QUESTION)
    press(page, "Show the lessons")
    expect(page.get_by_text("Served because it goes with another")).to_be_visible()
    shown = re.findall(
        r"(Served|enough)\s+· Relevance (\d+)%, where (\d+)%", page.inner_text("main")
    )
    assert [(word, int(score) >= int(floor)) for word, score, floor in shown] == [
        ("Served", True),
        ("enough", False),
    ]


def test_checking_an_answer_in_the_playground_stores_nothing_but_its_tokens(visit, admin, llm):
    lesson = admin.write()
    llm.script(
        {"passed": False, "score": 40, "issues": ["No date"]},
        {"answer": "On Monday"},
        {"passed": True, "score": 90},
    )
    page = visit(admin, "/playground")
    page.get_by_label("A user's question").fill(REFUND_QUESTION)
    page.get_by_text("Check an answer").click()
    page.get_by_label("Draft").fill("On time")
    press(page, "Check and revise")
    expect(page.get_by_text("What the user gets")).to_be_visible()
    total = admin.read("/insights")["total"]
    assert (admin.read("/corrections")["items"], admin.lesson(lesson)["retrieved"]) == ([], 0)
    assert (total["retrieval"]["calls"], total["tokens"] > 0) == (0, True)
