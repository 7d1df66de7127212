"""Rebuilds the index from the database."""

import time

from tqdm import tqdm

from app.entry.wiring.runtime import open_database, open_runtime, own_data_folder
from app.kit.database.engine import STORE_LOCK
from app.kit.errors import Conflict, Unavailable
from app.kit.settings import Settings
from app.search import generations


def reindex() -> None:
    """Rebuild the index beside the one that serves. A running service does so itself."""
    settings = Settings()
    with open_database(settings) as db, db.write(STORE_LOCK) as session:
        generations.request_rebuild(session)
    try:
        with own_data_folder(settings):
            pass
    except Conflict:
        print("The running service rebuilds its index now; /readyz says when it is done.")
        return
    with open_runtime(settings) as rt:
        with tqdm(total=rt.writer.backlog, unit=" entries", disable=None) as bar:
            while rt.writer.state == "building" and not rt.searcher.model.embedder.trouble:
                time.sleep(0.2)
                bar.update((bar.total or 0) - rt.writer.backlog - bar.n)
        if rt.writer.state != "ok":
            raise Unavailable(
                "The index is not whole.",
                "Run `hindsight-store doctor`; the service will finish it.",
            )
    print("The index is rebuilt.")
