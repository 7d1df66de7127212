import copy
import json
from pathlib import Path

import pytest

from tests.contract.breaking import SNAPSHOT, breaking_changes
from tests.support.backups import load_as_it_was
from tests.support.service import REFUND_QUESTION, Client

RELEASED = json.loads(SNAPSHOT.read_text(encoding="utf-8"))
FORMATS = sorted(Path(__file__).with_name("formats").iterdir())


def test_the_api_keeps_all_that_it_released(service):
    assert list(breaking_changes(RELEASED, service.operator.read("/openapi.json"))) == []


@pytest.mark.parametrize(
    "damage",
    [
        lambda spec, schemas: spec["paths"].pop("/decay"),
        lambda spec, schemas: schemas["ServedLesson"]["properties"].pop("score"),
        lambda spec, schemas: schemas["RetrieveRequest"].update(required=["scene"]),
        lambda spec, schemas: schemas["RetrieveReply"]["properties"]["prompt"].update(type="array"),
        lambda spec, schemas: schemas["AppCreate"]["properties"]["role"]["enum"].pop(),
    ],
)
def test_a_breaking_change_is_noticed(damage):
    changed = copy.deepcopy(RELEASED)
    damage(changed, changed["components"]["schemas"])
    assert list(breaking_changes(RELEASED, changed))


def _comparable(value):
    """An open conflict has gained a link, and a reason for review has lost its stored words."""
    if isinstance(value, list):
        return [
            _comparable(x)
            for x in value
            if not (isinstance(x, dict) and x.get("kind") == "conflicts")
        ]
    if isinstance(value, dict):
        return {name: _comparable(x) for name, x in value.items() if name != "detail"}
    return value


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
@pytest.mark.database
def test_a_store_of_each_released_format_opens_whole(unmigrated, start, folder):
    rows = (folder / "rows.jsonl").read_text(encoding="utf-8").splitlines()
    load_as_it_was(unmigrated, folder.name, map(json.loads, rows))
    service = start(unmigrated)
    client = Client(service.url, (folder / "key.txt").read_text().strip())
    then, now = (
        list(map(json.loads, text.splitlines()))
        for text in (
            (folder / "export.jsonl").read_text(encoding="utf-8"),
            client.get("/export").text,
        )
    )
    for old, record in zip(then, now, strict=True):
        assert _comparable({name: record[name] for name in old}) == _comparable(old)
    assert client.found(REFUND_QUESTION, run_id="stored") != []
    assert (
        client.finished(client.read("/reflections", run_id="waiting")["items"][0])["status"]
        == "done"
    )


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_an_export_of_each_released_format_imports_whole(admin, folder):
    lines = (folder / "export.jsonl").read_bytes()
    assert admin.ok("POST", "/import", content=lines)["imported"] == len(lines.splitlines()) - 1
