import threading

import pytest
import sqlalchemy as sa

from app.core.workspaces import keys


@pytest.fixture
def outage(monkeypatch):
    """While it is set, the check of a key fails as it does without a database."""
    is_on, authenticate = threading.Event(), keys.authenticate

    def check(*arguments):
        if is_on.is_set():
            raise sa.exc.OperationalError(None, None, OSError())
        return authenticate(*arguments)

    monkeypatch.setattr(keys, "authenticate", check)
    return is_on
