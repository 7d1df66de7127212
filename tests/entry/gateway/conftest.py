import threading

import pytest
import sqlalchemy as sa

from app.core.workspaces import keys
from app.entry.gateway import auth


@pytest.fixture
def outage(monkeypatch):
    """While it is set, the gateway finds no database. It needs a service of the test's own."""
    is_on, authenticate = threading.Event(), keys.authenticate

    def check(*arguments):
        if is_on.is_set():
            raise sa.exc.OperationalError(None, None, OSError())
        return authenticate(*arguments)

    monkeypatch.setattr(keys, "authenticate", check)
    monkeypatch.setattr(auth, "is_up", lambda db: not is_on.is_set())
    return is_on
