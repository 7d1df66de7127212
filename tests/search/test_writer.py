import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.kit.database.engine import STORE_LOCK
from app.search import generations, writer
from tests.support.indexes import points_in
from tests.support.loopback import Http
from tests.support.service import REFUND, command, eventually, in_thread

PARCEL = {"problem": "A parcel is lost in transit", "right_action": "Open a carrier claim"}


@pytest.fixture
def stall(llm):
    """Holds back the embedding of one text, until the event that it returns is set."""
    released = threading.Event()

    def hold(text):
        llm.embedding_fault = lambda texts: text in texts and released.wait(15) and None
        return released

    yield hold
    released.set()


def test_the_old_index_serves_until_a_rebuild_is_whole(start, remote_embeddings, monkeypatch):
    monkeypatch.setattr(writer, "RETIRE_SECONDS", 0)
    service = start(remote_embeddings)
    lesson, old = service.operator.write(), service.rt.writer.live
    released, lesson_vectors = threading.Event(), old.model.lesson_vectors
    monkeypatch.setattr(
        old.model, "lesson_vectors", lambda lessons: released.wait(30) and lesson_vectors(lessons)
    )
    assert "running service" in command(remote_embeddings, "reindex").stdout
    eventually(lambda: service.operator.read("/readyz")["index"] == "building")
    during = service.operator.retrieve(f"{REFUND['problem']}, please")
    assert ([x["id"] for x in during["experiences"]], during["degraded"]) == ([lesson["id"]], None)

    released.set()
    eventually(lambda: service.operator.read("/readyz")["index"] == "ok")
    new, folder = service.rt.writer.live.recipe, remote_embeddings["data_dir"] / "index"
    assert new != old.recipe and service.operator.found(REFUND["problem"]) == [lesson["id"]]
    eventually(lambda: {p.name for p in folder.iterdir()} == {new.keywords_name, new.vectors_name})


def test_no_retrieval_misses_a_lesson_across_rebuilds(start, remote_embeddings, monkeypatch):
    service = start(remote_embeddings)
    for number in range(3):
        old = service.rt.writer.live
        with service.rt.db.write(STORE_LOCK) as session:
            generations.request_rebuild(session)
        code = f"ERR_40{number}0"
        id = service.operator.write(problem=f"The gateway returns {code}")["id"]
        while service.rt.writer.live is old:
            assert service.operator.found(code) == [id]
        assert service.operator.found(code) == [id]


def test_a_slow_embedding_holds_up_no_other_write_and_no_search(start, remote_embeddings, stall):
    service = start(remote_embeddings)
    other = service.new_workspace()
    released = stall(PARCEL["problem"])
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(service.operator.write, **PARCEL)
        eventually(service.operator.lessons)
        lesson = other.write()
        reply = other.retrieve(REFUND["problem"])
        assert ([x["id"] for x in reply["experiences"]], reply["degraded"]) == (
            [lesson["id"]],
            None,
        )
        # It is acknowledged at its deadline, and keywords find it meanwhile.
        id = slow.result()["id"]
    reply = service.operator.retrieve("my parcel is lost in transit")
    assert reply["experiences"][0]["id"] == id and "still being indexed" in reply["degraded"]
    released.set()
    eventually(lambda: not service.operator.retrieve("my parcel is lost")["degraded"])


def test_a_late_embedding_does_not_undo_a_newer_edit(start, remote_embeddings, stall, monkeypatch):
    monkeypatch.setattr(writer, "WRITE_WAIT_SECONDS", 0.5)
    service = start(remote_embeddings)
    released = stall(PARCEL["problem"])
    lesson = service.operator.write(**PARCEL)
    service.operator.edit(lesson, problem=REFUND["problem"])
    released.set()
    eventually(lambda: service.rt.writer.state == "ok")
    live = service.rt.writer.live
    assert points_in(live.vectors.index) == points_in(live.keywords.index)
    assert service.operator.found(f"{REFUND['problem']}, please") == [lesson["id"]]


def test_a_lesson_that_cannot_be_embedded_does_not_stop_a_rebuild(start, remote_embeddings, llm):
    llm.embedding_fault = lambda texts: Http(400) if PARCEL["problem"] in texts else None
    service = start(remote_embeddings)
    service.operator.write(**PARCEL)
    lesson, old = service.operator.write(), service.rt.writer.live
    command(remote_embeddings, "reindex").check_returncode()
    eventually(lambda: service.rt.writer.live is not old)
    assert points_in(service.rt.writer.live.vectors.index).keys() == {lesson["id"]}


def test_indexes_under_older_names_are_removed(remote_embeddings, monkeypatch):
    monkeypatch.setattr(writer, "RETIRE_SECONDS", 0)
    outdated = remote_embeddings["data_dir"] / "index" / "keywords"
    outdated.mkdir(parents=True)
    with in_thread(remote_embeddings):
        eventually(lambda: not outdated.exists())
