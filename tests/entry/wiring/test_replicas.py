from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import timedelta

import pytest

from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.jobs import schedule
from app.kit.jobs.worker import Task
from app.kit.settings import Settings
from tests.support.service import POSTGRES_URL, REFUND, in_process

pytestmark = [
    pytest.mark.database,
    pytest.mark.skipif(not POSTGRES_URL, reason="replicas need PostgreSQL"),
]


def test_two_replicas_act_as_one_store(remote_embeddings, tmp_path, llm):
    with ExitStack() as stack, ThreadPoolExecutor(40) as pool:
        # Started at once on an empty database, so both meet the migration.
        replicas = pool.map(
            lambda name: stack.enter_context(
                in_process(remote_embeddings | {"data_dir": tmp_path / name})
            ),
            "ab",
        )
        clients = [replica.operator for replica in replicas]
        lesson = clients[0].write()
        assert all(
            clients[n % 2].found(REFUND["problem"], run_id=str(n)) == [lesson["id"]]
            for n in range(200)
        )

        list(
            pool.map(
                lambda n: clients[n // 2 % 2].send_json(
                    "/feedback", run_id=str(n), outcome="success"
                ),
                range(200),
            )
        )
        assert (clients[1].item(lesson)["hit_count"], clients[1].item(lesson)["retrieved"]) == (
            200,
            200,
        )

        list(pool.map(lambda n: clients[n % 2].reflect(run_id=f"run-{n // 2}"), range(20)))
        assert len(llm.chats) == 10

        clients[0].retrieve(REFUND["problem"], conversation_id="c")
        assert clients[1].found("yes", conversation_id="c") == [lesson["id"]]

        clients[1].edit(lesson, status="rejected")
        assert [client.found(REFUND["problem"]) for client in clients] == [[], []]


def test_a_recurring_task_is_started_by_one_replica(service):
    tasks = {"test": Task(print, every=timedelta(days=1))}
    replicas = [
        Database(Settings(database_url=service.rt.settings.database_url).database_url)
        for _ in range(4)
    ]
    schedule.enqueue_due(service.rt.db, tasks, now() - timedelta(days=2))
    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(lambda db: schedule.enqueue_due(db, tasks, now()), replicas)) == [
            [],
            [],
            [],
            ["test"],
        ]
    for db in replicas:
        db.close()
