"""Brings each conversation's rows together, on disk, so that a file of any size takes little memory."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby
from typing import Any

from app.core.traces.trace import Step


@dataclass(frozen=True)
class Piece:
    """What one row holds of its conversation."""

    line: int
    user: str | None
    at: datetime | None
    steps: Sequence[Step]
    error: bool = False


class Sorter:
    def __init__(self) -> None:
        # SQLite keeps a database without a name in a temporary file. A stream goes on in any thread.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.execute("CREATE TABLE pieces (name, piece)")
        self._db.execute("CREATE INDEX by_name ON pieces (name)")

    def count(self, prefix: str) -> int:
        """How many rows have a name that begins so."""
        query = "SELECT count(*) FROM pieces WHERE name >= ? AND name < ?"
        return int(self._db.execute(query, (prefix, f"{prefix}~")).fetchone()[0])

    def add(self, name: str, piece: Piece) -> None:
        fields = vars(piece) | {
            "at": piece.at and piece.at.isoformat(),
            "steps": [x.to_json() for x in piece.steps],
        }
        self._db.execute("INSERT INTO pieces VALUES (?, ?)", (name, json.dumps(fields)))

    def conversations(self) -> Iterator[tuple[str, list[Piece]]]:
        """In the order of their first rows, and each one's rows in the file's."""
        firsts = "SELECT name, min(rowid) AS first FROM pieces GROUP BY name"
        query = f"SELECT name, piece FROM ({firsts}) JOIN pieces USING (name) ORDER BY first, pieces.rowid"
        for name, rows in groupby(self._db.execute(query), key=lambda row: row[0]):
            yield name, [_piece(json.loads(row[1])) for row in rows]

    def close(self) -> None:
        self._db.close()


def _piece(fields: dict[str, Any]) -> Piece:
    at, steps = (
        fields["at"] and datetime.fromisoformat(fields["at"]),
        [Step(**x) for x in fields["steps"]],
    )
    return replace(Piece(**fields), at=at, steps=steps)
