"""A save that the database does not take comes back as a form, and can be sent."""

from contextlib import contextmanager

import pytest
import sqlalchemy as sa
from playwright.sync_api import expect

from tests.entry.console.steps import fill, press, refused, told
from tests.support.service import POSTGRES_URL


def locked(service):
    return service.rt.db.write(service.workspace_id("default"))


@contextmanager
def unreadable(service):
    """Not even the sign-in can be looked up."""
    service.sql(sa.text("ALTER TABLE sign_ins RENAME TO away"))
    yield
    service.sql(sa.text("ALTER TABLE away RENAME TO sign_ins"))


@pytest.mark.database
def test_nothing_typed_is_lost_and_it_is_not_called_sent_already(visit, start, remote_embeddings):
    service = start(remote_embeddings, database_timeout_seconds=1)
    item = service.operator.write(pinned=True)
    page = visit(service.operator, f"/knowledge/{item['id']}")
    # To PostgreSQL a missing table is a fault of the program.
    for fault, pinned in [(locked, False), (unreadable, True)][: 1 if POSTGRES_URL else 2]:
        typed = {"right_action": f"Ask the bank\nonce it is not {fault.__name__}", "pinned": pinned}
        fill(page, **typed)
        with fault(service):
            press(page, "Save")
        refused(page)
        expect(page.locator("h1")).to_have_text("Not saved yet")
        expect(page.locator("[name=right_action]")).to_have_value(typed["right_action"])
        press(page, "Send it again")
        told(page, "Saved:")
        now = service.operator.item(item)
        assert {name: now[name] for name in typed} == typed
