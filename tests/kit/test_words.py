import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.kit.text import is_chinese
from app.kit.words import says_something, substance, without_refusals, words


@pytest.mark.parametrize(
    "message",
    [
        "是的",
        "好的",
        "嗯嗯，可以",
        "好的，谢谢",
        "对，没错",
        "yes",
        "Yes, please go ahead",
        "ok thanks",
        "20301231",
        "#W2378156",
        "订单号是20301231",
        "My order number is 20301231",
        "[EMAIL]",
        "Yusuf Rossi",
        "我叫王小明",
        "???",
    ],
)
def test_a_yes_a_name_or_a_number_says_nothing(message):
    assert not says_something(message)


@pytest.mark.parametrize(
    "message",
    [
        "怎么退货",
        "我要退款",
        "发票",
        "運費險怎麼理賠",
        "Where is my refund?",
        "cancel my order",
        "订单20301231怎么还没发货",
    ],
)
def test_a_request_says_something(message):
    assert says_something(message)


@pytest.mark.parametrize(
    "message",
    [
        "这件不想要了，怎么退",
        "是不是清零了，我很急",
        "I don't want this",
        "Not sure, is it late?",
        "别人的号，充错了",
    ],
)
def test_only_a_refusal_beside_a_wish_is_taken_out(message):
    assert without_refusals(message) == message


def test_a_rare_word_weighs_more_in_either_script():
    assert words("運費")["运费"] > words("可以").get("可以", 0)
    assert words("refunds")["refund"] > words("time").get("time", 0)


def test_a_chinese_sentence_may_quote_kana():
    assert is_chinese("奈雪の茶这家店的会员卡怎么退款") and not is_chinese(
        "会員登録の解約方法を教えて"
    )


@given(st.text(max_size=60))
def test_any_text_can_be_weighed(text):
    assert 0 < substance(text) < 1 and all(0 < weight <= 1 for weight in words(text).values())
    assert len(without_refusals(text)) <= len(text)
