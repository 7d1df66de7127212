import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext

from app.core.workspaces.actor import background_actor
from app.core.workspaces.models import Workspace
from app.core.workspaces.rules import Rules
from app.entry.wiring.tables import metadata
from app.kit.database import migrations
from app.kit.errors import Conflict
from tests.support.backups import (
    BACKUPS,
    assert_kept,
    backed_up_rows,
    contents,
    database_of,
    load_as_it_was,
)
from tests.support.service import command

pytestmark = pytest.mark.database


@pytest.fixture(params=BACKUPS, ids=lambda folder: folder.name)
def old_database(request, unmigrated):
    load_as_it_was(unmigrated, request.param.name, backed_up_rows(request.param))
    db = database_of(unmigrated)
    yield db
    db.close()


def test_the_migrations_build_the_tables_that_the_models_describe(service):
    with service.rt.db.engine.connect() as connection:
        context = MigrationContext.configure(
            connection, opts={"include_name": migrations.is_described}
        )
        assert compare_metadata(context, metadata) == []


def test_migrating_keeps_every_row_of_every_table(old_database):
    before = contents(old_database)
    assert all(before.values())
    migrations.migrate(old_database)
    assert_kept(before, old_database)


@pytest.mark.parametrize(("was", "now"), [("teach", "off"), ("inline", "inline")])
def test_the_selectors_teach_mode_becomes_off(old_database, was, now):
    rules = {"selector": was, "selector_sample_rate": 0.5, "top_k": 2}
    with old_database.write(None) as session:
        session.execute(sa.update(Workspace.__table__).values(rules=rules))
    migrations.migrate(old_database)
    with old_database.read() as session:
        assert background_actor(session, 1, "test").rules == Rules(selector=now, top_k=2)


def test_a_migration_that_rebuilds_each_table_keeps_every_row(old_database):
    before = contents(old_database)
    with migrations.changing_tables(old_database) as connection:
        operations = Operations(MigrationContext.configure(connection))
        for name in before:
            recreate = "always" if old_database.is_sqlite else "auto"
            with operations.batch_alter_table(name, recreate=recreate) as table:
                table.add_column(sa.Column("added", sa.Text()))
    assert contents(old_database, like=before) == before


def test_a_migration_that_orphans_rows_changes_nothing(old_database):
    before = contents(old_database)
    with (
        pytest.raises((Conflict, sa.exc.IntegrityError)),
        migrations.changing_tables(old_database) as connection,
    ):
        connection.exec_driver_sql("ALTER TABLE apps ADD COLUMN added TEXT")
        connection.exec_driver_sql("DELETE FROM experiences")
    assert contents(old_database) == before


def test_foreign_keys_hold_again_after_a_migration(old_database):
    migrations.migrate(old_database)
    with pytest.raises(sa.exc.IntegrityError), old_database.write(None) as session:
        session.execute(sa.text("DELETE FROM experiences"))


def test_a_database_from_a_later_version_is_refused_with_the_remedy(old_database, unmigrated):
    with old_database.write(None) as session:
        session.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    assert "Run the newer version" in command(unmigrated, "keys", "list").stderr
