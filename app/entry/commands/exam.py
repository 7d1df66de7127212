"""Runs the exam of the store's model, on a scratch store."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import httpx2

from app.core.workspaces import keys
from app.entry.commands.serve import reserve, web_server
from app.entry.exam.playing import Agent, Player
from app.entry.wiring.application import create_app, running
from app.kit.settings import Settings

PATIENCE_SECONDS = 60


@contextmanager
def scratch_store(models: Mapping[str, Any]) -> Iterator[Player]:
    """`models` are its only settings, so it reaches nothing else of the operator's."""
    key, agent = keys.new_key(), Agent()
    with (
        TemporaryDirectory(prefix="hindsight-exam-", ignore_cleanup_errors=True) as folder,
        reserve("127.0.0.1", 0) as listener,
    ):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        settings = Settings.model_construct(
            data_dir=Path(folder),
            admin_key=key,
            gateway_base_url=f"{url}/exam/v1",
            # So that a busy machine does not change the result.
            gateway_retrieval_seconds=PATIENCE_SECONDS,
            **models,
        )
        with running(settings) as rt:
            app = create_app(rt)
            app.post("/exam/v1/chat/completions")(agent.complete)
            server = web_server(app)
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            try:
                while thread.is_alive() and not server.started:
                    time.sleep(0.05)
                with httpx2.Client(
                    base_url=url,
                    headers={"Authorization": f"Bearer {key}"},
                    timeout=2 * PATIENCE_SECONDS,
                    trust_env=False,
                ) as client:
                    yield Player(client, rt.db, agent, settings.retry_seconds)
            finally:
                server.should_exit = True
                thread.join()
