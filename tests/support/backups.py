"""Backups that released versions wrote, with rows in every table."""

import gzip
import json
from dataclasses import replace
from pathlib import Path

import sqlalchemy as sa

from app.core.knowledge import kinds
from app.core.knowledge.history import WORDING
from app.core.record import sources, transcripts, verdicts
from app.core.record.cases import Case
from app.core.record.models import Run
from app.core.record.retrievals import Retrieval
from app.core.traces.trace import Trace
from app.core.workspaces.actor import background_actor
from app.features.learning.asking import traces_of
from app.features.transfer.backup import insert_rows
from app.kit.database import migrations
from app.kit.database.engine import Database
from app.kit.settings import Settings

BACKUPS = sorted((Path(__file__).parents[1] / "contract" / "backups").iterdir())


def backed_up_rows(folder):
    with gzip.open(folder / "backup.gz", "rt", encoding="utf-8") as file:
        return list(map(json.loads, file))[1:-1]


def database_of(settings):
    settings["data_dir"].mkdir(exist_ok=True)
    return Database(Settings(_env_file=None, **settings).effective_database_url)


def load_as_it_was(settings, format, rows):
    """Build the tables of that format, by its own migrations, and put the rows in."""
    db = database_of(settings)
    with migrations.changing_tables(db) as connection:
        migrations.upgrade(connection, format)
        list(insert_rows(connection, rows))
    db.close()


def contents(db, like=None):
    """Every table's rows. With `like`, only in the tables and columns that it has."""
    with db.engine.connect() as connection:
        tables = dict(migrations.tables_in(connection).tables)
        del tables["alembic_version"]
        found = {}
        for name, table in tables.items():
            rows = connection.execute(sa.select(table).order_by(*table.primary_key)).mappings()
            found[name] = [_with_columns(dict(row)) for row in rows]
    if like is None:
        return found
    if "trials" in like and "trials" not in found:
        _set_trials_apart(found)
    return {name: [{x: row[x] for x in like[name][0]} for row in found[name]] for name in like}


def _set_trials_apart(tables):
    """Format 0023 has a trial as a replay, and its moments as that one's results."""
    replays, results = tables["replays"], tables["case_results"]
    tables["trials"] = [
        x | {"moments": [row["moment"] for row in results if row["replay_id"] == x["id"]]}
        for x in replays
        if x["experience_id"]
    ]
    tables["replays"] = [x for x in replays if not x["experience_id"]]
    tables["case_results"] = [x for x in results if x["case_id"]]


def _with_columns(row):
    """Format 0017 has an item's wording in its body."""
    if "body" not in row or "fingerprint" not in row:
        return row
    own = dict(row["body"])
    body = kinds.KINDS[own.pop("kind")](**own)
    return row | dict.fromkeys(kinds.COMMON_FIELDS) | kinds.as_common(body)


def _apart_from_the_rule(before, after):
    """Format 0016 joins reasons and decides open conflicts. Tests on what is served cover those."""
    decided = {x["id"] for x in before["experiences"] if "conflicts" in str(x["links"])}
    decided |= {x["id"] for x in after["experiences"] if "supersede" in str(x["links"])}
    for tables in (before, after):
        for item in tables["experiences"]:
            item["review_reasons"] = len(item["review_reasons"])
            if item["id"] in decided:
                item |= dict.fromkeys(["links", "review_reasons", "in_review", "revision"])
        for fields in (x[side] for x in tables["events"] for side in ("before", "after")):
            if "review_reasons" in (fields or {}):
                fields["review_reasons"] = [x["other_id"] for x in fields["review_reasons"]]
        tables["workspaces"] = [x | {"revision": None} for x in tables["workspaces"]]


# Format 0008 made the record of these, and derives from it what it can of the experiments' counts.
# Format 0011 gave a run one case for all that it taught.
RECAST = {
    "cases",
    "runs",
    "retrievals",
    "reflections",
    "remembered_turns",
    "run_aliases",
    "run_links",
    "exposures",
}
# Format 0009 derives the search text anew.
REPOINTED = {
    "spans": ["run_id"],
    "dify_ratings": ["run_id"],
    "experiences": ["tallies", "search_text"],
    "workspaces": ["tallies"],
}


def _with_labels(db, tables):
    """Format 0014 has a run's id where its caller's name stood."""
    citing = [
        row for name in ("experiences", "events", "voices", "cases") for row in tables.get(name, ())
    ]
    citing += [hint for row in tables["experiences"] for hint in row["triggers"]]
    with db.read() as session:
        labels = sources.labels(session, {x["run_id"] for x in citing})
        for trial in tables.get("trials", ()):
            named = sources.labels(session, trial["run_ids"])
            trial["run_ids"] = [named[id] for id in trial["run_ids"]]
    for x in citing:
        x["run_id"] = labels.get(x["run_id"])
    return tables


def _assert_same(before, db):
    """But for the merges that format 0014 undoes, and the receipts that it drops."""
    for voice in before.get("voices", ()):
        voice["run_id"] = voice.pop("citation")
    after = _with_labels(db, contents(db, like=before))
    before["receipts"] = [x for x in before["receipts"] if x.get("request_digest")]
    _apart_from_the_rule(before, after)
    if undone := {x["experience_id"] for x in after["events"] if x["actor"] == "upgrade"}:
        after["events"] = [x for x in after["events"] if x["actor"] != "upgrade"]
        for tables in (before, after):
            tables["experiences"] = [
                {key: x[key] for key in ("id", *WORDING)} if x["id"] in undone else x
                for x in tables["experiences"]
            ]
    assert after == before


def assert_kept(before, db):
    """Every row that an older format held is in the database, as it was or in the record."""
    if "conversations" in before:
        # Format 0012 has the links in a table of another shape.
        links, same = before["run_links"], {x: before[x] for x in before if x != "run_links"}
        # Format 0013 has no count of unreadable replies.
        same["reflections"] = [
            {key: x for key, x in row.items() if key != "unreadable_replies"}
            for row in same["reflections"]
        ]
        _assert_same(same, db)
        assert {x["key"] for x in links} <= {x["key"] for x in contents(db)["call_links"]}
        return
    same = {
        name: [
            {key: x for key, x in row.items() if key not in REPOINTED.get(name, ())} for row in rows
        ]
        for name, rows in before.items()
        if name not in RECAST
    }
    _assert_same(same, db)
    with db.read() as session:
        runs = {run.label: run for run in session.scalars(sa.select(Run))}
        for old in before["runs"]:
            run = runs[old["run_id"]]
            standing = verdicts.standing_on(session, run)
            given = {name: x.model_dump(exclude_defaults=True) for name, x in standing.items()}
            assert (run.outcome, given) == (old["outcome"], old["verdicts"])
        cases = session.scalars(sa.select(Case)).all()
        for old in before.get("cases", ()):
            [case] = (x for x in cases if (x.run_label, x.moment) == (old["run_id"], old["moment"]))
            assert old["experience_id"] in case.lesson_ids
            assert case.what_went_wrong == old["what_went_wrong"]
        for old in before["retrievals"]:
            retrieval = session.get_one(Retrieval, old["id"])
            assert (retrieval.run.name, retrieval.query) == (old["run_id"], old["query"])
        for old in before.get("remembered_turns", ()):
            said = transcripts.turn_texts(session, [id := runs[old["run_id"]].id])
            assert (said[id, "user"], said.get((id, "assistant"), "")) == (
                old["question"],
                old["answer"],
            )
        actor = background_actor(session, 1, "test")
        for old in before["reflections"]:
            trace = traces_of(
                session, replace(actor, workspace_id=old["workspace_id"]), [old["id"]]
            )
            assert trace.get(old["id"]) == (old["trace"] and Trace.from_json(old["trace"]))
