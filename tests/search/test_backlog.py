from hypothesis import given
from hypothesis import strategies as st

from app.search.backlog import Backlog


def test_the_newest_write_is_taken_first():
    backlog = Backlog(retry_seconds=0)
    backlog.add(1, [str(number) for number in range(1000)])
    backlog.add(2, ["urgent"])
    assert backlog.take(0).ids == ["urgent"]


def test_a_failed_batch_waits_and_new_work_does_not():
    backlog = Backlog(retry_seconds=60)
    backlog.add(1, ["bad"])
    backlog.finish(backlog.take(0), indexed=False)
    assert backlog.take(0) is None
    backlog.add(1, ["new"])
    assert backlog.take(0).ids == ["new"]


@given(st.integers(1, 200), st.sets(st.integers(0, 199), max_size=4))
def test_only_the_lessons_that_keep_failing_are_left(count, failing):
    backlog, bad = Backlog(retry_seconds=0), {str(n) for n in failing if n < count}
    backlog.add(1, [str(number) for number in range(count)])
    for _ in range(200):
        if batch := backlog.take(0):
            backlog.finish(batch, indexed=bad.isdisjoint(batch.ids))
    assert backlog.ids() == bad
