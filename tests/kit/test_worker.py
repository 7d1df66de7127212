import sqlalchemy as sa

from app.kit.clock import now
from app.kit.jobs.models import Job
from tests.support.provider import Held
from tests.support.service import REFUND, eventually, in_process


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
