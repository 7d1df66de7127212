import copy
import json
from pathlib import Path

import pytest
import sqlalchemy as sa

from app.db import Database, UtcDateTime
from app.settings import Settings
from app.transfer.backup import decode
from tests.contract.breaking import SNAPSHOT, breaking_changes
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
        lambda spec, schemas: schemas["RetrieveRequest"]["required"].append("scene"),
        lambda spec, schemas: schemas["RetrieveReply"]["properties"]["prompt"].update(type="array"),
        lambda spec, schemas: schemas["AppCreate"]["properties"]["role"]["enum"].pop(),
    ],
)
def test_a_breaking_change_is_noticed(damage):
    changed = copy.deepcopy(RELEASED)
    damage(changed, changed["components"]["schemas"])
    assert list(breaking_changes(RELEASED, changed))


def load_as_it_was(settings, folder):
    """Build the tables of that format, by its own migrations, and put the stored rows in."""
    settings["data_dir"].mkdir()
    db = Database(Settings(_env_file=None, **settings).effective_database_url)
    db.migrate(folder.name)
    tables = sa.MetaData()
    tables.reflect(db.engine)
    with db.engine.begin() as connection:
        for name, row in map(
            json.loads, (folder / "rows.jsonl").read_text(encoding="utf-8").splitlines()
        ):
            table = tables.tables[name]
            for column in table.columns:
                column.type = UtcDateTime() if isinstance(column.type, sa.DateTime) else column.type
            connection.execute(
                sa.insert(table),
                {
                    key: decode(table.c[key], value)
                    for key, value in row.items()
                    if value is not None
                },
            )
    db.close()


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_store_of_each_released_format_opens_whole(own, start, folder):
    load_as_it_was(own, folder)
    service = start()
    client = Client(service.url, (folder / "key.txt").read_text().strip())
    then, now = (
        list(map(json.loads, text.splitlines()))
        for text in (
            (folder / "export.jsonl").read_text(encoding="utf-8"),
            client.get("/export").text,
        )
    )
    assert [
        {name: record[name] for name in old} for old, record in zip(then, now, strict=True)
    ] == then
    assert client.found(REFUND_QUESTION, run_id="stored") != []
    assert (
        client.finished(client.read("/reflections", run_id="waiting")["items"][0])["status"]
        == "done"
    )


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_an_export_of_each_released_format_imports_whole(admin, folder):
    lines = (folder / "export.jsonl").read_bytes()
    assert admin.ok("POST", "/import", content=lines)["imported"] == len(lines.splitlines()) - 1
