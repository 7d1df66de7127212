"""Groups a file's rows by a name, on disk, so that memory does not grow with the file."""

import json
import sqlite3
from collections.abc import Iterator
from itertools import groupby
from typing import Any


class Sorter:
    def __init__(self) -> None:
        # SQLite keeps a database without a name in a temporary file. A stream goes on in any thread.
        self._db = sqlite3.connect("", check_same_thread=False)
        self._db.executescript("""
            CREATE TABLE names (id INTEGER PRIMARY KEY, name UNIQUE, count);
            CREATE TABLE entries (name_id, entry);
            CREATE INDEX by_name ON entries (name_id);
        """)

    def count(self, name: str) -> tuple[int, int]:
        """Counts the name once more. Gives its id, and its count."""
        upsert = "INSERT INTO names VALUES (NULL, ?, 1) ON CONFLICT DO UPDATE SET count = count + 1"
        id, count = self._db.execute(f"{upsert} RETURNING id, count", (name,)).fetchone()
        return id, count

    def add(self, name: str, entry: Any) -> None:
        row = self.count(name)[0], json.dumps(entry, ensure_ascii=False)
        self._db.execute("INSERT INTO entries VALUES (?, ?)", row)

    def groups(self) -> Iterator[tuple[str, int, Iterator[Any]]]:
        """Each name with its count and its entries, all in the order in which they came."""
        rows = self._db.execute("""
            SELECT name, count, entry FROM entries INDEXED BY by_name
            CROSS JOIN names ON id = name_id ORDER BY name_id, entries.rowid
        """)
        for (name, count), theirs in groupby(rows, key=lambda row: row[:2]):
            yield name, count, (json.loads(row[2]) for row in theirs)

    def close(self) -> None:
        self._db.close()
