"""The right lesson at the right moment: conversations, tools, scripts and languages."""

import json

import pytest

from tests.support.service import REFUND, REFUND_QUESTION, chat

RENEWAL = {
    "problem": "用户想关闭会员自动续费",
    "right_action": "先告知本期权益保留到何时，再关闭续费",
}
INVOICE = {"problem": "用户想开发票", "right_action": "先问清抬头和税号"}
STOP_RENEWAL = "我想把会员的自动续费关掉"
CANCEL = {
    "problem": "The user wants to cancel one item of an order",
    "right_action": "Say that cancel_order(order_id) ends the whole order, and ask first",
}
HINTED_REFUND = {
    "problem": "用户申请退款",
    "right_action": "先核对订单状态，再告知退款到账时间",
    "triggers": ["我要退款", "这单不要了，把钱退给我", "怎么申请退款", "I want a refund"],
}
HINTED_EXCHANGE = {
    "problem": "用户想换货",
    "right_action": "先查库存，再建换货单",
    "triggers": ["我想换个尺码", "能给我换一件吗", "怎么申请换货", "Can I exchange this item?"],
}


def write(client, fields, **more):
    return client.send_json("/experiences", **fields | more)["id"]


@pytest.mark.parametrize(
    ("problem", "advice", "question"),
    [
        ("用户问的是同比数据，但工具返回的是环比", "查询时指定同比口径", "3月销售额同比增长多少"),
        ("用户询问运费险理赔", "告知理赔入口和到账时间", "運費險怎麼理賠"),
        ("用戶詢問運費險理賠", "告知理賠入口和到帳時間", "运费险怎么理赔"),
        ("The user asks for EBITDA but gets net income", "Add back", "what was our ebitda in may"),
    ],
)
def test_a_lesson_as_it_is_typed_is_served_in_a_store_of_one(app, problem, advice, question):
    id = write(app, {"problem": problem, "right_action": advice})
    assert app.found(question) == [id]


def test_a_lesson_stays_while_its_request_is_worked_on_and_goes_when_the_user_moves_on(app):
    renewal, invoice = write(app, RENEWAL), write(app, INVOICE)
    said = [
        STOP_RENEWAL,
        "是的",
        "13800138000",
        "另外上个月那笔能给我开张发票吗",
        "好的",
        "明天北京会下雨吗？",
    ]
    wanted = [[renewal], [renewal], [renewal], [invoice], [invoice], []]
    assert [app.found(text, conversation_id="c") for text in said] == wanted
    as_messages = [
        chat(*(x for text in said[:n] for x in (text, "好。")))[:-1] for n in range(1, 7)
    ]
    assert [app.found(None, messages=messages) for messages in as_messages] == wanted


def test_a_conversation_is_its_own_apps_alone(admin, app):
    write(app, RENEWAL)
    app.retrieve(STOP_RENEWAL, conversation_id="1")
    assert app.found("是的", conversation_id="2") == []
    assert admin.colleague("app", "other").found("是的", conversation_id="1") == []


@pytest.mark.parametrize(
    "answer", ["Yusuf Rossi", "19122", "SW1A 1AA", "mia@example.com", "我叫王小明"]
)
def test_a_name_or_a_number_brings_nothing_new(app, answer):
    refund = write(app, REFUND)
    for problem, example in (
        ("The user wants to change the name on the account", "My name is spelled wrong"),
        ("The user wants to change their email address", "Use my new email from now on"),
        ("The user gives a postcode outside the delivery area", "Do you deliver to my zip code?"),
    ):
        write(app, {"problem": problem, "right_action": "Check it first"}, triggers=[example])
    assert app.found(answer, messages=chat(REFUND_QUESTION, "Who am I speaking to?")) == [refund]


@pytest.mark.parametrize(
    "question",
    [
        "不要退款，我要换货",
        "我要换货，不要退款",
        "不用退款我要换一件",
        "I don't want a refund, I want to exchange it",
    ],
)
def test_what_the_user_declines_is_not_served(app, question):
    write(app, HINTED_REFUND)
    exchange = write(app, HINTED_EXCHANGE)
    assert app.found(question) == [exchange]


def test_a_near_miss_keeps_out_other_questions_that_only_share_its_subject(app):
    lesson = write(
        app,
        {"problem": "用户想修改收货地址", "right_action": "先查是否已发货，未发货才能改"},
        triggers=[
            "地址填错了能改吗",
            "快递能改送到我家吗",
            "下单后还能改地址吗",
            "寄错地方了怎么办",
        ],
        counter_examples=["你们门店的地址在哪里", "怎么新增一个常用地址"],
    )
    assert (app.found("你们公司地址在哪"), app.found("我想改下收货地址")) == ([], [lesson])


@pytest.mark.parametrize("question", ["返金はいつ届きますか", "환불은 언제 받을 수 있나요 退款"])
def test_japanese_and_korean_are_not_taken_for_chinese(app, llm, question):
    app.write(triggers=[question])
    assert app.retrieve(question)["prompt"].startswith("## Lessons")
    app.reflect(input=question)
    assert "in the language that the user wrote in" in llm.prompts()[0]


@pytest.mark.parametrize(
    "call",
    [
        {"name": "cancel_order", "arguments": {"order_id": "A1"}},
        {"id": "1", "type": "function", "function": {"name": "cancel_order", "arguments": "{}"}},
        '{"name": "cancel_order"}',
        "cancel_order",
    ],
)
def test_a_lesson_comes_before_the_call_that_it_guards(app, call):
    lesson = app.send_json("/experiences", **CANCEL)
    assert lesson["guards"] == ["cancel_order"]
    messages = chat("The lamp is too dear, take it off", "Shall I?", "yes")
    assert app.found(None, messages=messages, run_id="r") == []
    assert app.found(None, messages=messages, run_id="r", tool_call=call) == [lesson["id"]]
    assert app.found(None, messages=messages, tool_call="get_order") == []


def test_a_guard_is_found_among_many_nearer_lessons_and_can_be_set(reviewer):
    for n in range(15):
        write(reviewer, {"problem": f"Part {n} of the lamp is broken", "right_action": "Send one"})
    fields = {"problem": "Stock is shared", "right_action": "Count"}
    id = write(reviewer, fields, guards="ship, pack")

    def guarding():
        explained = reviewer.retrieve("My lamp broke", tool_call="pack", explain=True)["explain"]
        return [x["id"] for x in explained if x["features"]["guard"]]

    assert guarding() == [id]
    assert (reviewer.edit({"id": id}, guards=[])["guards"], guarding()) == ([], [])


def test_a_tool_on_offer_favours_its_lesson_but_does_not_make_it_match(app):
    write(app, CANCEL)
    tools = [{"type": "function", "function": {"name": "cancel_order"}}, "get_order"]
    without, offered = (
        app.retrieve("Where is my parcel?", explain=True, tools=given) for given in ([], tools)
    )
    assert without["explain"][0]["score"] < offered["explain"][0]["score"]
    assert offered["experiences"] == []


def test_a_tools_error_finds_the_lesson_that_names_it(app):
    id = write(app, {"problem": "The gateway returns ERR_4012", "right_action": "Renew the key"})
    failed = [*chat("Pay my bill please"), {"role": "tool", "content": "Error: ERR_4012"}]
    assert app.found(None, messages=failed) == [id]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "query"),
        ({"messages": []}, "query"),
        ({"messages": [{"role": "assistant", "content": "Hi"}]}, "query"),
        ({"query": "x", "messages": "not a conversation"}, "messages"),
        ({"query": "x", "tool_call": {"arguments": {}}}, "tool_call.name"),
        ({"query": "x", "tools": [{}]}, "tools.0"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(app, body, field):
    reply = app.post("/retrieve", json=body)
    assert (reply.status_code, reply.json()["field"]) == (422, field)


def test_a_form_carries_the_situation_as_text(app):
    id = write(app, RENEWAL)
    form = {"query": "是的", "messages": json.dumps(chat(STOP_RENEWAL, "确认？")), "tools": "a,b"}
    assert app.ok("POST", "/retrieve", data=form | {"tool_call": ""})["experiences"][0]["id"] == id


def test_feedback_teaches_the_request_and_never_a_yes_or_a_number(app):
    lesson = {"id": write(app, RENEWAL, triggers=["好的", "订单号 20301231"])}
    for query, messages in (("是的", chat(STOP_RENEWAL)), ("好的", []), ("订单号 20301231", [])):
        for verdict in ("adopted", "irrelevant")[: 1 if messages else 2]:
            id = app.retrieve(query, messages=messages)["retrieval_id"]
            app.send_json(
                "/feedback", retrieval_id=id, outcome="success", **{verdict: [lesson["id"]]}
            )
    taught = [t["text"] for t in app.item(lesson)["triggers"] if t["kind"] != "written"]
    assert taught == [STOP_RENEWAL]


def test_explain_names_why_a_fitting_lesson_is_out_of_reach(reviewer):
    wanted = {
        "pending": {"status": "pending"},
        "expired": {"expires_at": "2020-01-01"},
        "archived": {"status": "archived"},
        "rejected": {"status": "rejected"},
        "other_domain": {"domain": "travel"},
        "other_scene": {"scene": "other"},
        "ruled_out": {"counter_examples": [REFUND_QUESTION]},
    }
    ids = {
        reviewer.write(right_action=f"Do {why}", **fields)["id"]: why
        for why, fields in wanted.items()
    }
    reply = reviewer.retrieve(explain=True, domain="shop", scene="tool_call")
    assert {item["id"]: item["decision"] for item in reply["explain"]} == ids
    assert reply["experiences"] == []


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"status": "pending"}, "pending"),
        ({"status": "archived"}, "archived"),
        ({"expires_at": "2020-01-01"}, "expired"),
        ({"domain": "travel", "status": "pending"}, "other_domain"),
    ],
)
def test_being_out_of_reach_is_the_reason_only_for_one_that_would_be_served(admin, fields, why):
    def explained():
        [match] = admin.retrieve("Can I have my money back?", explain=True, domain="shop")[
            "explain"
        ]
        return match

    admin.write(**fields)
    score = explained()["score"]
    admin.rules(relevance_floor=score - 0.01)
    assert explained()["decision"] == why
    admin.rules(relevance_floor=score + 0.01)
    assert explained()["decision"] == "not_relevant"
