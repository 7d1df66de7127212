"""Rebuilds the index from the database."""

import shutil
import time

from tqdm import tqdm

from app.access.models import Fact
from app.db import STORE_LOCK, new_id
from app.errors import Conflict, Unavailable
from app.retrieval.indexer import REINDEX_REQUEST
from app.runtime import open_database, open_runtime, own_data_folder
from app.settings import Settings


def reindex() -> None:
    """Rebuild the index. A running service is asked to do so itself."""
    settings = Settings()
    with open_database(settings) as db, db.write(STORE_LOCK) as session:
        session.merge(Fact(name=REINDEX_REQUEST, value=new_id()))
    try:
        with own_data_folder(settings):
            shutil.rmtree(settings.data_dir / "index", ignore_errors=True)
    except Conflict:
        print("The running service rebuilds its index now; /readyz says when it is done.")
        return
    with open_runtime(settings) as rt:
        rt.indexer.rebuild()
        with tqdm(total=rt.indexer.backlog, unit=" entries", disable=None) as bar:
            while rt.indexer.state == "building" and not rt.indexer.space.embedder.trouble:
                time.sleep(0.2)
                bar.update((bar.total or 0) - rt.indexer.backlog - bar.n)
        if rt.indexer.state != "ok":
            raise Unavailable(
                "The index is not whole.",
                "Run `hindsight-store doctor`; the service will finish it.",
            )
    print("The index is rebuilt.")
