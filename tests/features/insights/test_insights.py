import pytest

from tests.support.service import REFUND

pytestmark = pytest.mark.database

ONE_MISTAKE = [
    ("Converted the invoice with today's exchange rate", "Use the rate on the invoice date"),
    (
        "Used the current FX rate for a payment made last year",
        "Look up the historical rate for the payment day",
    ),
    (
        "Applied the latest currency rate to old transactions",
        "Fetch each transaction's own daily rate",
    ),
    ("Took the live dollar rate for March's expenses", "Pass the expense date to the rate lookup"),
    ("按今天的汇率换算了上个月的账单", "按账单日期的汇率换算"),
    ("Called get_rate without a date", "Give get_rate the date of the transaction"),
    (
        "Priced a past euro order at the present conversion rate",
        "Convert at the rate of the order day",
    ),
    ("用实时汇率折算历史交易", "查询交易当天的历史汇率"),
    (
        "Ignored that the exchange rate has moved since the purchase",
        "Take the purchase date's exchange rate",
    ),
    (
        "Used this morning's yen rate for last quarter's sales",
        "Use the yen rate from when each sale was booked",
    ),
    (
        "Translated foreign revenue at the spot rate of today",
        "Translate at the rate on the booking date",
    ),
    ("报销单用了当前汇率", "使用费用发生日的汇率"),
    (
        "Assumed the currency rate was the same as now",
        "Check what the currency rate was on that day",
    ),
    ("Converted a 2024 refund using the newest rate", "Convert it with the rate from 2024"),
    (
        "Picked the most recent pound rate for an old receipt",
        "Pick the pound rate dated like the receipt",
    ),
    ("Used real-time forex for a historical report", "Use historical forex data for past periods"),
    ("换算外币时没有确认日期", "先确认日期再查汇率"),
    (
        "Worked out past salaries in dollars at the current exchange",
        "Use each pay day's exchange rate",
    ),
    (
        "Valued last year's foreign bills at today's rates",
        "Value them at the rates of their due dates",
    ),
    (
        "Did the currency conversion as of now, not as of the deal",
        "Do the conversion as of the deal's date",
    ),
]
OTHERS = [
    ("Reset the password of a locked account", "Unlock the account"),
    ("Sent a PUT that erased other fields", "Send a PATCH"),
    ("Said the export was ready while it was running", "Poll the job"),
    ("只回答了退款时间", "说明退货步骤"),
    ("Booked a table without asking how many guests", "Ask for the party's size"),
]


def test_twenty_wordings_of_one_mistake_give_one_suggestion_that_cites_them(reviewer, llm):
    ids = [
        reviewer.write(problem=f"Case {n}", wrong_action=wrong, right_action=right)["id"]
        for n, (wrong, right) in enumerate(ONE_MISTAKE + OTHERS)
    ]
    llm.script(
        {
            "title": "Today's rate",
            "text": "Convert at the rate of the date.",
            "replaces": "Use the latest data.",
        }
    )
    for _ in range(2):
        [suggestion] = reviewer.send_json(
            "/suggestions", system_prompt="You help accountants.\nUse the latest data."
        )["items"]
    assert (sorted(suggestion["lessons"]), len(llm.chats)) == (ids[:20], 1)
    assert (
        suggestion["diff"]
        == " You help accountants.\n-Use the latest data.\n+Convert at the rate of the date."
    )


def test_an_applied_suggestion_shows_the_mistake_before_and_after(admin, app, llm):
    admin.rules(reflect_sample_rate=0)
    llm.script({"experiences": [REFUND]})
    for run in "abc":
        app.reflect(run_id=run)
    [suggestion] = admin.send_json("/suggestions", app="shop")["items"]
    assert suggestion["diff"] == f"+{REFUND['right_action']}"
    admin.ok("PATCH", f"/suggestions/{suggestion['id']}", json={"status": "applied"})
    for run, outcome in zip("defg", ["failure", "success", "success", "success"], strict=True):
        app.reflect(run_id=run, outcome=outcome)
    [shown] = admin.read("/suggestions")["items"]
    assert (shown["before"], shown["after"]) == (
        {"occurrences": 3, "runs": 3},
        {"occurrences": 1, "runs": 4},
    )


def test_recurring_complaints_become_a_dimension(admin, reviewer, llm):
    for number, comment in enumerate(
        ["That was rude", "Such an impolite tone", "Don't be so rude to me", "Wrong total"]
    ):
        admin.send_json("/feedback", run_id=str(number), outcome="dislike", comment=comment)
    llm.script({"title": "courtesy", "text": "It is polite."})
    [suggestion] = admin.send_json("/suggestions")["items"]
    path = f"/suggestions/{suggestion['id']}"
    assert (
        sorted(suggestion["runs"]),
        reviewer.patch(path, json={"status": "applied"}).status_code,
    ) == (["0", "1", "2"], 403)
    admin.ok("PATCH", path, json={"status": "applied"})
    assert admin.read("/settings")["dimensions"] == [
        {"name": "courtesy", "description": "It is polite."}
    ]


def test_insights_count_outcomes_and_costs_for_each_app(admin, app, llm):
    admin.rules(reflect_sample_rate=0, reader_sample_rate=0, write_hints=False, selector="off")
    app.write()
    for outcome in ("success", "success", "dislike"):
        app.run(outcome)
    for query in ("Where can I park my bicycle?", "where can i park a bicycle", "hi", "hi"):
        app.run("failure", query)
    llm.script({"experiences": [REFUND]}, {"passed": True, "score": 90})
    app.reflect()
    admin.send_json("/refine", query="q", draft="d", mode="light")

    report = admin.read("/insights")
    by_app = {figures["app"]: figures for figures in report["by_app_and_period"]}
    shop = by_app["shop"]
    assert (
        shop["with_lessons"]["success_rate"],
        shop["with_lessons"]["dislike_rate"],
        shop["without_lessons"]["runs"],
    ) == (0.6667, 0.3333, 4)
    assert (shop["repeat_mistakes"], shop["reflected_share"], shop["reflection"]["tokens"]) == (
        1,
        0.1429,
        122,
    )
    assert (by_app["boss"]["refinement"]["tokens"], report["total"]["tokens"]) == (120, 242)
    assert report["questions_without_a_lesson"] == []
    assert admin.read("/insights", app="boss")["total"]["tokens"] == 120
