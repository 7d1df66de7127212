"""Start-up, memory, disk and retrieval time as a store grows, on SQLite and the embedded index.

    python benchmarks/growth.py [--sizes 10000 100000 1000000]

Embedding a million lessons takes hours, so they go straight into the database with stand-in
vectors: each is that of one of 2,000 lessons, which the model did embed, plus noise.
"""

import argparse
import sys
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

import corpus
import numpy as np
import sqlalchemy as sa
from timing import QUERIES, connect, fill, memory_mb, report, settle, stores_folder, timed_retrieve

from app.adapters.vectors import unit
from app.core.knowledge.models import Event, Item
from app.core.workspaces.models import Workspace
from app.kit.clock import new_id
from app.kit.database.engine import Database
from app.kit.text import digest
from app.search import stored_vectors
from app.search.stored_vectors import ItemVectors
from tests.support import service as harness
from tests.support.provider import Provider

EMBEDDED = 2000
# For each of 384 dimensions. A copy's cosine with its original is then about 0.85.
NOISE = 0.03
STARTS, TIMED_QUERIES = 3, 1000


def add_copies(db, size):
    chance = np.random.default_rng(size)
    with db.engine.begin() as connection:
        first = sa.select(Item).order_by(Item.revision).limit(EMBEDDED)
        originals = connection.execute(first).mappings().all()
        event = connection.execute(sa.select(Event).limit(1)).mappings().one()
        model = connection.scalar(sa.select(ItemVectors.model))
        revision = connection.scalar(sa.select(Workspace.revision))
    embedded = stored_vectors.load(db, model, [row["id"] for row in originals])
    while revision < size:
        lessons, events, vectors = [], [], []
        for row in originals:
            id, revision = new_id(), revision + 1
            body = row["body"]
            problem = f"{body.problem} ({revision})"
            known = embedded[row["id"]].vectors
            near = known[body.problem]
            texts = {
                problem: unit(near + chance.normal(0, NOISE, len(near))),
                body.right_action: known[body.right_action],
            }
            changed = {
                "id": id,
                "body": replace(body, problem=problem),
                "revision": revision,
                "fingerprint": digest(id),
            }
            lessons.append({**row, **changed})
            events.append({**event, "experience_id": id})
            vectors.append(
                {"experience_id": id, "model": model, "packed": stored_vectors.pack(texts)}
            )
        with db.engine.begin() as connection:
            for table, rows in ((Item, lessons), (Event, events), (ItemVectors, vectors)):
                connection.execute(sa.insert(table.__table__), rows)
            connection.execute(sa.update(Workspace).values(revision=revision))


def disk_mb(paths):
    return sum(path.stat().st_blocks * 512 for path in paths) / 2**20


def measure(settings):
    starts = []
    for number in range(STARTS):
        started = time.perf_counter()
        with harness.in_process(settings) as service:
            assert service.operator.read("/readyz")["index"] == "ok"
            starts.append(time.perf_counter() - started)
            if number:
                continue
            at_start, connection = memory_mb(service), connect(service)
            asked = (timed_retrieve(connection, next(QUERIES)) for _ in range(TIMED_QUERIES))
            times, oks = zip(*asked, strict=True)
            assert all(oks)
            figures = {
                "median_ms": np.median(times),
                "p99_ms": np.percentile(times, 99),
                "resident_at_start_mb": at_start,
                "resident_mb": memory_mb(service),
                "not_from_files_mb": memory_mb(service, "RssAnon"),
            }
    folder = settings["data_dir"]
    return figures | {
        "start_seconds": np.median(starts),
        "index_mb": disk_mb(folder.glob("index/**/*")),
        "database_mb": disk_mb(folder.glob("hindsight.db*")),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--keep", help="a folder that keeps the store for later runs")
    args = parser.parse_args()
    with stores_folder(args.keep) as folder:
        settings = harness.base_settings(folder / "growth", None, Provider())
        with harness.in_process(settings) as service:
            fill(service, corpus.lessons(EMBEDDED))
        for size in args.sizes:
            db = Database(f"sqlite:///{settings['data_dir']}/hindsight.db")
            add_copies(db, size)
            db.close()
            started = time.perf_counter()
            with harness.in_process(settings) as service:
                settle(service)
                building = {
                    "indexing_seconds": time.perf_counter() - started,
                    "peak_while_indexing_mb": memory_mb(service, "VmHWM"),
                }
            report("growth", lessons=size, **building, **measure(settings))


if __name__ == "__main__":
    main()
