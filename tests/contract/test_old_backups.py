"""What a released version backed up or exported opens, whole, and serves."""

import gzip
import json
from datetime import timedelta

import pytest
import sqlalchemy as sa

from app.kit.clock import now
from app.kit.jobs.models import Timer
from tests.contract.make_fixture import after_later_verdicts, answers
from tests.features.evaluation.test_trials import finished
from tests.support.backups import (
    BACKUPS,
    assert_kept,
    backed_up_rows,
    contents,
    database_of,
    load_as_it_was,
)
from tests.support.service import REFUND, Client, command, eventually, in_thread, new_database

pytestmark = pytest.mark.database

each_backup = pytest.mark.parametrize("folder", BACKUPS, ids=lambda folder: folder.name)


@pytest.fixture
def restored_files(own, folder):
    assert command(own, "restore", folder / "backup.gz").stdout == "Restored.\n"
    db = database_of(own)
    # However old the backup is by now, nothing is to decay or expire during the test.
    with db.write(None) as session:
        session.execute(sa.update(Timer).values(due_at=now() + timedelta(days=1)))
    db.close()
    return own


@pytest.fixture
def restored(restored_files, start, folder):
    return Client(start().url, (folder / "key.txt").read_text().strip())


@each_backup
def test_restoring_keeps_every_row(own, tmp_path, folder):
    with new_database() as url:
        original = own | {"data_dir": tmp_path / "original", "database_url": url}
        load_as_it_was(original, folder.name, backed_up_rows(folder))
        command(own, "restore", folder / "backup.gz").check_returncode()
        then, restored = database_of(original), database_of(own)
        assert_kept(contents(then), restored)
        then.close()
        restored.close()


@each_backup
def test_a_restored_store_serves_and_finishes_its_jobs(restored):
    restored.rules(holdout_rate=0)
    assert "退款期限是7天" in restored.retrieve("退款期限是多久")["prompt"]
    [waiting] = restored.read("/reflections", run_id="waiting")["items"]
    assert restored.finished(waiting)["status"] == "done"
    again = restored.post("/experiences", json=REFUND, headers={"Idempotency-Key": "first"})
    assert again.status_code == 200
    assert restored.send_json("/apps", name="new")["key"]


@pytest.mark.parametrize("folder", BACKUPS[1:], ids=lambda folder: folder.name)
def test_it_answers_as_its_own_version_did_and_later_verdicts_count_once(
    restored_files, start, folder
):
    client = start(llm_base_url=None).operator
    then = json.loads((folder / "answers.json").read_text(encoding="utf-8"))
    assert within(answers(client), then["now"]) == then["now"]
    assert within(after_later_verdicts(client), then["later"]) == then["later"]
    [found] = eventually(lambda: client.read("/conversations", q="refund order 3")["items"])
    runs = client.read(f"/conversations/{found['id']}")["runs"]
    assert [run["answer"] for run in runs] == ["In 2 days.", "In 3 days."]
    assert client.ok("DELETE", "/users/user-1")["retrievals"] == 2


@pytest.mark.parametrize("folder", BACKUPS[1:], ids=lambda folder: folder.name)
def test_a_stored_trial_is_shown_and_one_that_was_under_way_is_finished(own, tmp_path, folder):
    rows = backed_up_rows(folder)
    [done] = (row for table, row in rows if table == "trials")
    [case, *_] = (row for table, row in rows if table == "cases")
    waiting = done["moments"][0] | {"trace": case["moment"], "with_lesson": []}
    begun = done | {"id": "1" * 32, "status": "running", "finished_at": None, "counts": {}}
    [job, *_] = (row for table, row in rows if table == "jobs")
    rows.insert(
        rows.index(["trials", done]), ["trials", begun | {"moments": [*done["moments"], waiting]}]
    )
    rows.insert(
        rows.index(["jobs", job]),
        ["jobs", job | {"id": "1" * 32, "kind": "trial", "subject": begun["id"]}],
    )
    # However old the backup is by now, nothing is to expire during the test.
    later = str(now() + timedelta(days=1))
    timers = [[table, row | {"due_at": later}] for table, row in rows if table == "timers"]
    # The provider that it had is gone, and the scripted one takes its place.
    kept = [x for x in rows if x[0] not in ("timers", "providers")]
    lesson = {"id": done["experience_id"]}
    with new_database() as url:
        old_store = own | {"data_dir": tmp_path / "old", "database_url": url}
        load_as_it_was(old_store, folder.name, kept + timers)
        with in_thread(old_store) as service:
            finished(service.operator, lesson)
            new, old = service.operator.read(f"/experiences/{lesson['id']}/trials")["items"]
    assert (old["counts"], old["verdict"], old["done"]) == (done["counts"], "inconclusive", 1)
    assert (new["status"], [len(x["with_lesson"]) for x in new["moments"]]) == ("done", [4, 4])


def within(new, old):
    """Without the fields that were added since."""
    if isinstance(old, dict):
        return {name: within(new[name], value) for name, value in old.items()}
    if isinstance(old, list) and len(old) == len(new):
        return list(map(within, new, old))
    return new


@pytest.mark.parametrize("folder", BACKUPS[:1], ids=lambda folder: folder.name)
def test_a_lesson_that_hygiene_wrongly_merged_waits_for_review(restored):
    restored.rules(holdout_rate=0)
    [korea] = restored.read("/review")["items"]
    [reason] = korea["reasons"]
    japan = restored.item({"id": reason["other_id"]})
    assert (korea["status"], korea["merged_into"], reason["code"]) == (
        "pending",
        None,
        "look_alike",
    )
    assert (japan["status"], japan["evidence"], japan["links"]) == ("active", 1, [])
    assert "Korea" in korea["problem"] and "Korea" not in str(japan["triggers"])
    restored.send_json(f"/review/{korea['id']}", decision="approve", keep_both=True)
    assert restored.found("Which currency is my invoice in? I am in Korea")[0] == korea["id"]


@each_backup
def test_its_export_imports_whole_and_serves(admin, folder):
    lines = (folder / "export.jsonl").read_bytes()
    assert admin.ok("POST", "/import", content=lines)["imported"] == len(lines.splitlines()) - 1
    admin.rules(holdout_rate=0)
    assert "退款期限是7天" in admin.retrieve("退款期限是多久")["prompt"]


def test_a_backup_from_a_later_version_is_refused_with_the_remedy(own, tmp_path):
    (tmp_path / "new.gz").write_bytes(gzip.compress(json.dumps({"hindsight_backup": "9"}).encode()))
    assert "Upgrade Hindsight Store" in command(own, "restore", tmp_path / "new.gz").stderr
