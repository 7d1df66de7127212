"""Rows that no fixture has, as a released version stored them, become ordinary ones."""

import json

import pytest

from app.core.knowledge import gate
from app.core.record.addresses import end_user
from tests.support.backups import BACKUPS, backed_up_rows, load_as_it_was

pytestmark = pytest.mark.database

FOLDERS = {folder.name: folder for folder in BACKUPS}
LONG_AGO = "2020-01-01 00:00:00+00:00"


class OldStore:
    def __init__(self, format, settings, start):
        self.format, self._settings, self._start = format, settings, start
        self.lines = backed_up_rows(FOLDERS[format])

    def rows(self, table, **equal):
        return [x for name, x in self.lines if name == table and equal.items() <= x.items()]

    def upgraded(self):
        for workspace in self.rows("workspaces"):
            workspace["rules"] |= {"trace_retention_days": 36500, "log_retention_days": 36500}
        load_as_it_was(self._settings, self.format, self.lines)
        return self._start(self._settings, llm_base_url=None).operator


@pytest.fixture
def old(unmigrated, start):
    return lambda format: OldStore(format, unmigrated, start)


@pytest.mark.parametrize(("is_older_than_the_run", "erased"), [(False, 1), (True, 0)])
def test_a_lesson_belongs_to_the_run_of_its_name_unless_it_is_older(
    old, is_older_than_the_run, erased
):
    store = old("0011")
    [lesson], [run] = store.rows("experiences", run_id="late"), store.rows("runs", name="late")
    if is_older_than_the_run:
        lesson["created_at"] = LONG_AGO
    admin = store.upgraded()
    assert admin.item(lesson)["run_id"] == "late"
    assert admin.ok("DELETE", f"/conversations/{run['conversation_id']}")["experiences"] == erased
    assert admin.ok("DELETE", "/runs/late")["experiences"] == 1 - erased


def test_a_claim_whose_run_had_expired_goes_with_its_speaker(old):
    store = old("0011")
    [voice] = store.rows("voices")
    [claim] = store.rows("experiences", id=voice["experience_id"])
    for row in (claim, *store.rows("events", experience_id=claim["id"])):
        row["run_id"] = "expired"
    claim["reflection_id"] = "f" * 32
    voice |= {"citation": "expired", "reflection_id": "f" * 32, "person": end_user("ann")}
    admin = store.upgraded()
    assert admin.ok("DELETE", "/users/ann")["experiences"] == 1
    assert claim["id"] not in [x["id"] for x in admin.queue()]


def test_what_an_old_reflection_counted_as_evidence_waits_for_review(old):
    store = old("0011")
    [keeper] = store.rows("experiences", run_id="late")
    [reflection] = store.rows("reflections", id=keeper["reflection_id"])
    wrote = {"problem": keeper["problem"], "right_action": "Ask the depot first"}
    merged = {"result": "merged", "id": keeper["id"], "reason": None, "lesson": wrote}
    reflection |= {"findings": [merged, merged], "diagnosis": None}
    keeper["evidence"] = 3
    admin = store.upgraded()
    [back] = admin.lessons(q="depot")
    assert (back["status"], back["run_id"], admin.item(keeper)["evidence"]) == (
        "pending",
        "late",
        1,
    )
    assert [(x["code"], x["other_id"]) for x in back["reasons"]] == [("look_alike", keeper["id"])]
    same = {name: back[name] for name in ("scene", "problem", "right_action", "domain")}
    assert admin.send_json("/experiences", **same)["id"] == back["id"]
    assert admin.send_json(f"/review/{back['id']}", decision="approve")["status"] == "active"


UNMERGED = {"code": "unmerged", "detail": "It had been merged.", "other_id": None}


def test_the_reason_unmerged_becomes_look_alike_in_a_store_and_its_history(old):
    store = old("0011")
    [item] = store.rows("experiences", status="pending")
    item["review_reasons"] = [UNMERGED]
    store.rows("events", experience_id=item["id"])[0]["after"]["review_reasons"] = [UNMERGED]
    admin = store.upgraded()
    first = admin.read(f"/experiences/{item['id']}/history")["items"][-1]["after"]
    assert admin.item(item)["reasons"] == first["review_reasons"]
    assert [reason["code"] for reason in first["review_reasons"]] == ["look_alike"]


def exported(client, id):
    records = map(json.loads, client.get("/export").text.splitlines()[1:])
    return next(x for x in records if x["id"][:14] == id[:14])


TALLIES = [
    ({"0.2": [3, 3, 1, 1]}, {"0.2": [9, 4]}),
    ({"0.2": [3, 3, 1, 1], "0.5": [2, 0, 2, 1]}, {"0.2": [3, 1], "0.5": [2, 2]}),
]


@pytest.mark.parametrize(("tallies", "by_rate"), TALLIES)
def test_counts_without_a_rate_get_one(old, tallies, by_rate):
    store = old("0011")
    [counts] = (x for x in store.rows("exposures") if x["experience_id"] != "workspace 1")
    counts |= {"rate": "", "shown": 9, "withheld": 4, "experiment": 7}
    store.rows("experiences", id=counts["experience_id"])[0].update(tallies=tallies, experiment=7)
    assert exported(store.upgraded(), counts["experience_id"])["exposures_by_rate"] == by_rate


@pytest.mark.parametrize(("tallies", "by_rate"), TALLIES)
def test_an_old_export_gets_todays_counts_and_reasons(admin, tallies, by_rate):
    record = json.loads((FOLDERS["0001"] / "export.jsonl").read_bytes().splitlines()[1])
    record |= {"tallies": tallies, "exposures": [9, 4], "review_reasons": [UNMERGED]}
    record["review_reasons"].append(UNMERGED | {"code": "recurred"})
    admin.ok("POST", "/import", content=json.dumps(record))
    now = exported(admin, record["id"])
    assert (now["exposures_by_rate"], now["review_reasons"]) == (
        by_rate,
        [gate.reason("look_alike")],
    )
