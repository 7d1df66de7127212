"""Run by the service at start, and by `alembic revision --autogenerate`."""

from alembic import context

from app.kit.database.columns import UtcDateTime
from app.kit.database.engine import Database
from app.kit.database.migrations import changing_tables, is_described
from app.kit.settings import Settings


def render_item(kind, item, _):
    # A migration must not depend on code that may change after it.
    return "sa.DateTime()" if kind == "type" and isinstance(item, UtcDateTime) else False


def run(connection, metadata=None):
    context.configure(
        connection=connection,
        target_metadata=metadata,
        render_as_batch=True,
        render_item=render_item,
        include_name=is_described,
    )
    context.run_migrations()


if connection := context.config.attributes.get("connection"):
    run(connection)
else:
    from app.entry.wiring.tables import metadata

    with changing_tables(Database(Settings().effective_database_url)) as connection:
        run(connection, metadata)
