import shutil

import pytest

from app.adapters.index.embedded import EdgeIndex
from app.search import sync
from tests.support.indexes import points_in
from tests.support.service import POSTGRES_URL, command, eventually, in_thread

pytestmark = pytest.mark.database

PRINTER = '{"problem": "Printer ERR_4012", "right_action": "Restart it"}'


@pytest.fixture
def pages(monkeypatch):
    """Where each page that was compared began."""
    starts, page = [], EdgeIndex.page
    monkeypatch.setattr(
        EdgeIndex, "page", lambda self, start, size: starts.append(start) or page(self, start, size)
    )
    return starts


def test_a_start_compares_nothing_and_finds_what_was_written_meanwhile(
    remote_embeddings, pages, tmp_path
):
    with in_thread(remote_embeddings) as service:
        lesson = service.operator.write()
    (tmp_path / "more.jsonl").write_text(PRINTER)
    command(remote_embeddings, "import", tmp_path / "more.jsonl").check_returncode()
    pages.clear()
    with in_thread(remote_embeddings) as service:
        assert service.operator.found(lesson["problem"]) == [lesson["id"]]
        assert len(service.operator.found("ERR_4012")) == 1
    assert pages == []


@pytest.mark.parametrize("older", ["index", "hindsight.db"])
def test_an_older_index_or_database_is_compared_in_full(remote_embeddings, tmp_path, older):
    if POSTGRES_URL and older != "index":
        pytest.skip("the database is no file")
    data = remote_embeddings["data_dir"]
    with in_thread(remote_embeddings) as service:
        service.operator.write()
    shutil.copytree(data, tmp_path / "saved")
    with in_thread(remote_embeddings) as service:
        service.operator.write(problem="Printer ERR_4012")
    (data / older).rename(tmp_path / "newer")
    (tmp_path / "saved" / older).rename(data / older)
    with in_thread(remote_embeddings) as service:
        ids = {lesson["id"] for lesson in service.operator.lessons()}
        assert points_in(service.rt.writer.live.vectors.index).keys() == ids
        assert len(ids) == (2 if older == "index" else 1)


def test_each_audit_reads_a_fixed_number_of_pages_and_together_they_cover_all(
    start, remote_embeddings, pages, monkeypatch
):
    monkeypatch.setattr(sync, "PAGE_SIZE", 2)
    monkeypatch.setattr(sync, "AUDIT_PAGES", 1)
    service = start(remote_embeddings)
    ids = [service.operator.write(problem=f"Printer ERR_40{n}0")["id"] for n in range(5)]
    keywords = service.rt.writer.live.keywords
    keywords.index.remove([ids[-1]])
    pages.clear()
    keywords.audit()
    assert (pages, keywords.index.count()) == ([""], 4)
    keywords.audit()
    assert pages == ["", ids[2]]
    eventually(lambda: keywords.index.count() == 5)
