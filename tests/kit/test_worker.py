import pytest
import sqlalchemy as sa

from app.kit.clock import now
from app.kit.jobs import queue
from app.kit.jobs.models import Job
from app.kit.jobs.worker import MAX_CRASHES, Task, Worker
from tests.support.provider import Held
from tests.support.service import REFUND, eventually, in_process

pytestmark = pytest.mark.database


def test_a_job_whose_worker_was_killed_finishes_once_under_another_name(remote_embeddings, llm):
    llm.script(Held({"experiences": [REFUND]}), {"experiences": [REFUND]})
    settings = remote_embeddings | {"job_lease_seconds": 1}
    with in_process(settings) as first:
        reflection = first.operator.reflect(wait=False)
        eventually(lambda: llm.chats)
        first.process.kill()
    with in_process(settings) as second:
        assert second.operator.finished(reflection)["status"] == "done"
        assert ([lesson["evidence"] for lesson in second.operator.lessons()], len(llm.chats)) == (
            [1],
            2,
        )


def test_a_worker_that_lost_its_lease_keeps_nothing(service, app, llm):
    llm.script(
        late := Held({"experiences": [REFUND | {"problem": "From the first worker"}]}),
        {"experiences": [REFUND]},
    )
    reflection = app.reflect(wait=False)
    eventually(lambda: llm.chats)
    # Under another name, or the first worker might renew it before a second one looks.
    service.sql(sa.update(Job).values(run_at=now(), lease="expired"))
    app.finished(reflection)
    late.released.set()
    # Each worker reflects and takes a second look.
    eventually(lambda: app.read(f"/reflections/{reflection['id']}")["usage"]["calls"] == 4)
    eventually(lambda: not service.sql(sa.select(Job.id).filter_by(kind="reflect")))
    assert [lesson["problem"] for lesson in app.lessons()] == [REFUND["problem"]]


@pytest.mark.parametrize(
    ("in_a_row", "ending"), [(MAX_CRASHES - 1, "done"), (MAX_CRASHES, "given up")]
)
def test_only_crashes_in_a_row_end_a_job_of_many_turns(start, monkeypatch, in_a_row, ending):
    monkeypatch.setattr("app.kit.jobs.worker.POLL_SECONDS", 0.02)
    turns = iter(([RuntimeError()] * in_a_row + [queue.Postpone(0.001)]) * 2)
    endings = []

    def run(job):
        if interruption := next(turns, None):
            raise interruption
        endings.append("done")

    rt = start().rt
    task = Task(run, give_up=lambda job: endings.append("given up"))
    worker = Worker(rt.db, rt.settings.model_copy(update={"retry_seconds": 0}), {"long": task})
    with rt.db.write(1) as session:
        queue.enqueue(session, 1, "long")
    worker.start()
    try:
        assert eventually(lambda: endings) == [ending]
    finally:
        worker.stop()
