import io
import json
from datetime import UTC, datetime
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.features.record.cells import Ratings, Times
from app.kit import json_values
from app.kit.errors import Invalid

FORMS = [
    *("%Y-%m-%dT%H:%M:%S.000Z", "%Y/%m/%d %H:%M:%S", "%Y年%m月%d日 %H:%M:%S", "%Y-%m-%d_%H-%M-%S"),
    *("%d.%m.%Y %H.%M.%S", "%d/%m/%y, %I:%M:%S %p", "%Y-%m-%d %H:%M:%S UTC"),
    *("%a %b %d %H:%M:%S +0000 %Y", "%b %d, %Y %I:%M:%S %p", "%d-%b-%Y %H:%M:%S"),
    *("%Y%m%d%H%M%S", "%d %b %Y %H:%M:%S GMT"),
]


@given(st.datetimes(datetime(2001, 1, 1), datetime(2060, 1, 1)), st.sampled_from(FORMS))
def test_a_time_is_read_as_it_was_written(moment, form):
    moment = moment.replace(microsecond=0, tzinfo=UTC)
    times = Times(UTC, "day_first")
    assert times.read(moment.strftime(form)) == moment == times.read(moment.timestamp() * 1000)


@pytest.mark.parametrize(
    ("cell", "hour"),
    [
        ("2026/3/1 下午3:00", 15),
        ("2026-03-01T20:00-05:00", 1),
        ("2026-03-01 9:00:00+08:00", 1),
        ("Sat Jul 04 2026 10:00:00 GMT+0800 (China Standard Time)", 2),
        ("4 Jul 2026 10:00 +08:00", 2),
        ("4 Jul 2026 10:00 UTC-5", 15),
        ("4 Jul 2026 10:00+08:00", 2),
        ("Sat Jul 04 10:00:00 GMT+08:00 2026", 2),
    ],
)
def test_an_offset_and_the_half_of_the_day_count(cell, hour):
    assert Times(UTC, None).read(cell).hour == hour


@pytest.mark.parametrize(
    "cell",
    [
        "46387",
        "09:00",
        "2026-13-01",
        "2026-03-01 09:00 CST",
        "4 Jul 2026 10:00 CEST",
        "4 Jul 2026 10:00 (CEST)",
        "Sat Jul 04 10:00:00 CST 2026",
        "Sat Jul 04 10:00:00 CEST 2026",
        "soon",
    ],
)
def test_what_is_no_time_is_refused(cell):
    with pytest.raises(Invalid):
        Times(UTC, None).read(cell)


@pytest.mark.parametrize(
    "column",
    [("1", "0", ""), (1, -1, 0), (5, 1, 3), ("👍", "thumbs_down", ""), (True, False, None)],
)
def test_a_rating_is_read_on_its_columns_scale(column):
    ratings = Ratings()
    for cell in column:
        ratings.note(cell)
    assert list(map(ratings.read, column)) == ["success", "failure", "unknown"]


VALUES = st.recursive(st.none() | st.booleans() | st.integers() | st.text(), st.lists, max_leaves=5)


@given(st.lists(st.dictionaries(st.text(), VALUES, max_size=3)), st.integers(1, 9), st.booleans())
def test_a_json_list_is_the_same_wherever_it_is_cut(items, chunk, is_indented):
    text = io.StringIO(json.dumps(items, indent=1 if is_indented else None))
    with patch.object(json_values, "CHUNK", chunk):
        assert list(json_values.values_in(text)) == items
