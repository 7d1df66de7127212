"""Backups that released versions wrote, with rows in every table."""

import gzip
import json
from pathlib import Path

import sqlalchemy as sa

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
        for name in like or tables:
            table = tables[name]
            columns = [table.c[key] for key in like[name][0]] if like else table.c
            rows = connection.execute(sa.select(*columns).order_by(*table.primary_key))
            found[name] = [dict(row) for row in rows.mappings()]
    return found
