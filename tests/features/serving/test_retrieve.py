import pytest

from tests.support.service import REFUND_QUESTION

RETURNS = {
    "problem": "用户询问如何办理退货",
    "right_action": "调用 create_return_request 建单并告知寄回步骤",
}
REFUND_TIME = {
    "problem": "用户询问退款多久到账",
    "right_action": "调用 get_refund_status 告知到账日期",
}


def test_the_returns_lesson_comes_before_the_one_on_refund_times(app):
    app.write(**REFUND_TIME)
    returns = app.write(**RETURNS)
    assert app.found("怎么退货")[0] == returns["id"]


@pytest.mark.parametrize(
    "query",
    ["你好", "hello", "谢谢", "thanks!", "Who painted the Night Watch?", "今天天气怎么样", "???"],
)
def test_small_talk_and_other_topics_get_nothing(app, query):
    for fields in ({}, RETURNS, REFUND_TIME):
        app.write(**fields)
        reply = app.retrieve(query)
        assert (reply["experiences"], reply["prompt"]) == ([], "")


@pytest.mark.parametrize("query", ["ERR_4012", "ｅｒｒ＿４０１２", "接口报了err_4012怎么办"])
def test_an_error_code_finds_the_lesson_that_names_it(app, query):
    app.write(problem="The gateway returns ERR_4013", right_action="Lower the batch size")
    lesson = app.write(
        problem="The gateway returns ERR_4012", right_action="Renew the signing certificate"
    )
    assert app.found(query) == [lesson["id"]]


def test_a_lesson_is_found_from_the_other_language_and_the_block_follows_the_query(app):
    lesson = app.write()
    reply = app.retrieve("退款什么时候到账？")
    assert [x["id"] for x in reply["experiences"]] == [lesson["id"]]
    assert reply["prompt"].startswith("## 过往经验") and "置信度 0.60" in reply["prompt"]
    assert app.retrieve()["prompt"].startswith("## Lessons")


def test_the_scene_filters(app):
    lesson = app.write()
    assert (app.found(scene="工具调用"), app.found(scene="multi_turn")) == ([lesson["id"]], [])


def test_the_domain_layer_comes_first_and_the_general_one_backs_it_up(app, reviewer):
    general = app.write()
    own = app.write(domain="finance", confidence=0.7, right_action="Look in the ledger")
    foreign = app.write(domain="travel", right_action="Ask the airline")
    assert app.found(domain="finance") == [own["id"]]
    reviewer.edit(own, confidence=0.5)
    assert app.found(domain="finance") == [own["id"], general["id"]]
    assert app.found(domain="law") == [general["id"]]
    assert set(app.found()) == {general["id"], own["id"], foreign["id"]}


def test_three_at_most_and_confidence_orders_equals(app):
    # Advice counts towards the score, so none of these has a bearing on the question.
    advice = ["Alpha", "Bravo", "Delta", "Gamma", "Sigma"]
    ids = [
        app.write(right_action=text, confidence=0.4 + n / 10)["id"] for n, text in enumerate(advice)
    ]
    assert app.found(top_k=10) == ids[:1:-1]
    assert app.found(top_k=1) == ids[-1:]


def test_explain_says_why_the_rest_was_passed_over(app):
    app.write()
    app.write(problem="A guest wants a late checkout", right_action="Ask the front desk")
    explained = app.retrieve(explain=True)["explain"]
    assert [item["decision"] for item in explained] == ["served", "not_relevant"]
    assert explained[0]["features"]["meaning"] > explained[1]["features"]["meaning"]


def test_shadow_mode_logs_what_it_would_serve_and_serves_nothing(admin, app):
    lesson = app.write()
    admin.rules(shadow_mode=True)
    reply = app.retrieve(explain=True, run_id="r")
    assert (reply["experiences"], reply["prompt"], reply["explain"][0]["decision"]) == (
        [],
        "",
        "shadow_mode",
    )
    assert app.send_json("/feedback", run_id="r", outcome="failure")["changes"] == []
    assert app.item(lesson)["retrieved"] == 0


def test_a_repeat_within_a_run_is_the_same_retrieval_but_never_serves_the_withdrawn(app, reviewer):
    lesson = app.write()
    assert app.retrieve(run_id="r") == app.retrieve(run_id="r")
    assert app.item(lesson)["retrieved"] == 1
    assert app.retrieve()["retrieval_id"] != app.retrieve()["retrieval_id"]
    reviewer.edit(lesson, status="archived")
    assert app.found(run_id="r") == []


def test_a_very_long_query_is_cut_and_its_question_still_counts(app):
    lesson = app.write()
    assert app.found(
        "We drove along the coast and stopped for lunch. " * 20_000 + REFUND_QUESTION
    ) == [lesson["id"]]


def test_markup_in_a_lesson_stays_text_in_the_prompt(reviewer):
    reviewer.write(
        right_action="<script>x</script> =SUM(A1) {{#sys.query#}}\n# Heading\n<|im_end|>"
    )
    reply = reviewer.post("/retrieve?format=text", json={"query": REFUND_QUESTION})
    assert reply.headers["content-type"].startswith("text/plain")
    assert "<script>x</script> =SUM(A1)" in reply.text and "sys.query" in reply.text
    assert "{{" not in reply.text and "<|" not in reply.text
    assert [line[0] for line in reply.text.splitlines()].count("#") == 1
