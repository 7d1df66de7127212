"""Times an import of 5,000 rows, and its undo.

    python -m benchmarks.undoing
    python -m tests.support.postgres python -m benchmarks.undoing

Both are timed up to the reply, and until the index has followed.
"""

import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

import corpus
from timing import report

from tests.support import service as harness

ROWS = 5000
SHEETS = {
    "lessons": lambda row: {x: row[x] for x in ("problem", "right_action")},
    "examples": lambda row: {"question": row["problem"], "answer": row["right_action"]},
}


def timed(client, path, **options):
    started = time.perf_counter()
    reply = client.ok("POST", path, timeout=900, **options)
    answered = time.perf_counter() - started
    harness.eventually(lambda: client.get("/readyz").json()["status"] == "ready", 900)
    return reply, answered, time.perf_counter() - started


def main():
    with tempfile.TemporaryDirectory() as folder, harness.new_database() as url:
        settings = {
            "data_dir": Path(folder) / "data",
            "database_url": url,
            "admin_key": harness.ADMIN_KEY,
        }
        with harness.in_process(settings) as service:
            for name, as_row in SHEETS.items():
                client = service.new_workspace()
                rows = list(map(as_row, corpus.lessons(ROWS)))
                imported, *importing = timed(client, "/import", json=rows)
                undone, *undoing = timed(client, f"/changes/{imported['change_id']}/undo")
                assert undone["item_count"] == imported["imported"]
                report(
                    name, rows=imported["imported"], import_seconds=importing, undo_seconds=undoing
                )


if __name__ == "__main__":
    main()
