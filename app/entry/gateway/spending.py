"""Counts each key's tokens in memory first, so that a limit holds while nothing can be written."""

import threading
from collections import Counter

import prometheus_client

from app.core.runs import gateway_usage
from app.core.runs.gateway_usage import GatewayUsage
from app.core.workspaces import keys
from app.core.workspaces.actor import OPERATOR, Actor
from app.kit.database.engine import Database

_TOKENS = prometheus_client.Counter(
    "hindsight_gateway_tokens", "Tokens that agents spent through the gateway."
)
# A key's id, and a day.
Account = tuple[str, str]


def _account(actor: Actor) -> Account:
    return actor.app_id or OPERATOR, gateway_usage.day()


class Spending:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._lock = threading.Lock()
        self._spent: Counter[Account] = Counter()
        # The tokens that the database lacks, and why the last of their calls got no answer.
        self._unsaved: dict[Account, tuple[int, str | None]] = {}
        row = db.insert(GatewayUsage)
        more = {"tokens": GatewayUsage.tokens + row.excluded.tokens, "error": row.excluded.error}
        self._add_to_row = row.on_conflict_do_update(index_elements=["app_id", "day"], set_=more)

    def today(self, actor: Actor) -> int:
        return self._spent[_account(actor)]

    def catch_up(self, actor: Actor) -> None:
        """Other replicas count too, and so did this one before its start."""
        app_id, _ = account = _account(actor)
        with self._db.read() as session:
            stored = gateway_usage.today(session, [app_id]).get(app_id)
        with self._lock:
            self._spent[account] = max(self._spent[account], stored.tokens if stored else 0)

    def add(self, actor: Actor, tokens: int, error: str | None = None) -> None:
        _TOKENS.inc(tokens)
        with self._lock:
            self._spent[account := _account(actor)] += tokens
            self._unsaved[account] = self._unsaved.get(account, (0, None))[0] + tokens, error

    def save(self) -> None:
        """What can't be written now goes with the next."""
        with self._lock:
            taken, self._unsaved = self._unsaved, {}
        rows = [
            {"app_id": app_id, "day": day, "tokens": tokens, "error": error}
            for (app_id, day), (tokens, error) in sorted(taken.items())
        ]
        try:
            if rows:
                with self._db.write(None, durable=False) as session:
                    session.connection().execute(self._add_to_row, rows)
                    for app_id, _ in sorted(taken):
                        keys.note_use(session, app_id)
        except Exception:
            with self._lock:
                for account, (tokens, error) in taken.items():
                    since, error = self._unsaved.get(account, (0, error))
                    self._unsaved[account] = tokens + since, error
            raise
