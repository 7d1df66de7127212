import pytest

from app.kit import personal


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("my name is john smith, and I want a refund", {"john smith"}),
        ("I am Maria, at 12 elm street", {"Maria", "12 elm street"}),
        ("我叫张伟想改地址", {"张伟"}),
        ("我叫欧阳娜娜，订单号是A10293", {"欧阳娜娜", "A10293"}),
        ("我是李明，住建国路88号", {"李明", "建国路88号"}),
        ("Reservation QXZRTW please", {"QXZRTW"}),
        ('{"address": {"zip": "60614", "country": "USA"}, "name": "Lamp"}', {"60614"}),
        ("My name is misspelled, can you fix it", set()),
        ("我是白金卡，我是程序员，在杭州用DHL", set()),
        ("This is Apple Pay: account LOCKED with error E4012 in Japan", set()),
    ],
)
def test_only_what_the_context_marks_is_personal(text, values):
    assert personal.values_in([text]) == values
