from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from app.core.workspaces.rules import Rules

WIDE = str.maketrans("0123456789, ", "０１２３４５６７８９，\u3000")


def read(name, typed):
    return getattr(Rules.model_validate({name: typed}), name)


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 10**12), st.sampled_from([",", " ", "\xa0", ""]), st.booleans())
def test_a_whole_number_is_read_however_it_is_grouped(number, mark, is_wide):
    typed = f"{number:,}".replace(",", mark)
    assert read("daily_token_budget", typed.translate(WIDE) if is_wide else typed) == number


@settings(derandomize=True, deadline=None)
@given(st.text("0159,. %万-e", min_size=1, max_size=12))
def test_anything_else_is_a_number_or_a_clear_error(typed):
    with suppress(ValidationError):
        assert 0 <= read("relevance_floor", typed) <= 1


@pytest.mark.parametrize(
    ("name", "typed", "number"),
    [
        ("daily_token_budget", "200万", 2_000_000),
        ("daily_token_budget", "1.125万", 11_250),
        ("daily_token_budget", "1,000.0", 1000),
        ("call_timeout_seconds", "1.500", 1.5),
        ("relevance_floor", "7 %", 0.07),
        ("relevance_floor", ".5", 0.5),
        ("relevance_floor", "1e-1", 0.1),
    ],
)
def test_other_ways_to_write_one(name, typed, number):
    assert read(name, typed) == number


@pytest.mark.parametrize("name", ["daily_token_budget", "call_timeout_seconds"])
@pytest.mark.parametrize(
    "typed", ["0,5", "0,500", "1,5", "2,00", "1,0000", "1.000,5", "2.000.000", "1 5", "10²", "50%"]
)
def test_what_could_be_misread_is_refused(name, typed):
    with pytest.raises(ValidationError):
        read(name, typed)
