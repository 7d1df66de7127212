"""Work that is done in pieces, or together, gives what the plain way gives."""

import json
import threading
from unittest.mock import patch
from urllib.parse import quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.core.traces.trace import error_position, without_attachments
from app.kit import redaction, windows
from app.kit.batching import Batcher
from app.kit.inputs import as_json
from app.kit.web.bodies import _unquote
from tests.kit.test_redaction import PRIVATE

texts = st.text("a'\"\\\n,:()[]{}中 True\x7f😀%+", max_size=12)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | texts,
    lambda inner: (
        st.lists(inner) | st.tuples(inner) | st.dictionaries(texts | st.integers(), inner)
    ),
    max_leaves=12,
)


@given(values)
def test_a_python_literal_reads_as_its_json_does(value):
    assert json.loads(as_json(repr([value]))) == json.loads(json.dumps([value]))


@given(texts, st.integers(1, 4000))
def test_a_form_value_is_unquoted_whole(text, times):
    assert _unquote(quote_plus(text * times).encode()) == text * times


@given(
    st.lists(st.sampled_from([*PRIVATE, " ", "订单", "7", "password: ", "\n"])), st.integers(1, 30)
)
def test_redaction_is_the_same_wherever_its_windows_end(parts, window):
    whole = redaction.redact("".join(parts))
    with patch.object(windows, "WINDOW_CHARS", window):
        assert redaction.redact("".join(parts)) == whole


PIECES = ["data:image/png;base64,", "iVBOR0w" * 20, "Ab1/" * 400, "=", " ", "好", "timeout", "x"]
PIECES += ['"error": ', "null", "KeyError: ", "超时"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.integers(5, 300))
def test_errors_and_attachments_are_found_wherever_the_windows_end(text, window):
    with patch.object(windows, "WINDOW_CHARS", len(text) + 1):
        whole = error_position(text), without_attachments(text)
    with patch.object(windows, "WINDOW_CHARS", window):
        assert (error_position(text), without_attachments(text)) == whole


def test_what_arrives_meanwhile_is_one_batch_and_groups_do_not_wait_for_each_other():
    batches, begun, released = [], threading.Event(), threading.Event()

    def double(items):
        batches.append(list(items))
        if 0 in items:
            begun.set()
            released.wait(30)
        return [2 * item for item in items]

    batcher = Batcher(double, size=3)
    futures = [batcher.submit(0)]
    assert begun.wait(30)
    futures += map(batcher.submit, range(1, 5))
    assert batcher.submit(9, "other").result(30) == 18
    released.set()
    assert [future.result(30) for future in futures] == [0, 2, 4, 6, 8]
    assert batches == [[0], [9], [1, 2, 3], [4]]


def test_a_batch_that_fails_tells_its_callers_and_the_next_one_runs():
    batcher = Batcher(lambda items: [1 / item for item in items], size=1)
    failed, after = batcher.submit(0), batcher.submit(2)
    with pytest.raises(ZeroDivisionError):
        failed.result(30)
    assert after.result(30) == 0.5
