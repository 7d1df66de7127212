import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.knowledge import kinds, quantities


@pytest.mark.parametrize(
    "spellings",
    [
        ["7天内", "七天", "一周", "一个星期", "７日", "7 days", "a seven-day window", "one week"],
        ["3个工作日", "三個工作日", "3 business days"],
        ["$1,000", "1000 dollars", "一千美元"],
        ["半小时", "半个小时", "0.5 hours"],
    ],
)
def test_a_figure_is_the_same_however_it_is_written(spellings):
    assert len({tuple(quantities.in_text(text)) for text in spellings}) == 1
    assert quantities.in_text(spellings[0])


@given(st.text("0123456789一二两十百半.,-个天周$ days", max_size=20))
def test_any_text_can_be_read(text):
    assert all(quantity.amount >= 0 for quantity in quantities.in_text(text))


def test_a_lessons_tools_are_told_from_their_parameters():
    advice = "先调用get_order(order_id)，再用 refundOrder(id) with dry_run=true, never Cancel(s)"
    assert kinds.tools_named("search", advice) == ["search", "get_order", "refundOrder"]
