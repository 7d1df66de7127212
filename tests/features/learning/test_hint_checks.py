import pytest

from app.features.learning.hints import usable


@pytest.mark.parametrize(
    ("said", "hint"),
    [
        ("Margaret wants a refund for her order", "Can Margaret get a refund for her order?"),
        ("my card ends in 4821, where is the refund", "When is the refund to card 4821 due?"),
        ("我是王小明，退款怎么还没到", "王小明的退款怎么还没到"),
    ],
)
def test_a_hint_that_keeps_a_name_or_a_number_is_dropped(said, hint):
    assert usable(hint) == hint
    assert usable(hint, [said]) is None
    assert usable("When will my refund arrive?", [said])
