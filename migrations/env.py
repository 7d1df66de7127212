"""Run by the service at start, and by `alembic revision --autogenerate`."""

from alembic import context

from app.db import Database, UtcDateTime
from app.settings import Settings
from app.tables import metadata


def render_item(kind, item, _):
    # A migration must not depend on code that may change after it.
    return "sa.DateTime()" if kind == "type" and isinstance(item, UtcDateTime) else False


def run(connection):
    context.configure(
        connection=connection,
        target_metadata=metadata,
        render_as_batch=True,
        render_item=render_item,
    )
    context.run_migrations()


if connection := context.config.attributes.get("connection"):
    run(connection)
else:
    with Database(Settings().effective_database_url).engine.begin() as connection:
        run(connection)
