from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from app.tables import metadata


def test_the_migrations_build_the_tables_that_the_models_describe(service):
    with service.rt.db.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
