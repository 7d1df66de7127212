"""The exam's own process: it reads settings from its input, and writes a line for each result."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import httpx2

from app.core.workspaces import keys
from app.entry.commands.serve import reserve, web_server
from app.entry.exam.episodes import of_the_exam
from app.entry.exam.playing import Agent, Player
from app.entry.exam.running import scratch_folder
from app.entry.wiring.application import create_app, running
from app.kit import logs
from app.kit.errors import Problem
from app.kit.messages import sentences, to_data
from app.kit.settings import Settings

PATIENCE_SECONDS = 60


@contextmanager
def scratch_store(folder: Path, models: Mapping[str, Any]) -> Iterator[Player]:
    """`models` are its only settings, so it reaches nothing else of the operator's."""
    key, agent = keys.new_key(), Agent()
    with reserve("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        settings = Settings.model_construct(
            data_dir=folder,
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


def _stop_with_the_parent() -> None:
    """Its end of our input closes however it ends, also when it is killed."""
    stopping = threading.Event()

    def stop(*_: object) -> None:
        # A second signal must not cut the clean-up short.
        if not stopping.is_set():
            stopping.set()
            sys.exit(1)

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        signal.raise_signal(signal.SIGTERM)

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if number := getattr(signal, name, None):
            signal.signal(number, stop)
    threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    logs.configure("error")
    models = json.loads(sys.stdin.readline())
    data_dir = Path(models.pop("data_dir"))
    _stop_with_the_parent()
    try:
        with scratch_folder(data_dir) as folder, scratch_store(folder, models) as player:
            for episode in of_the_exam():
                print(json.dumps(player.play(episode).model_dump()), flush=True)
    except Problem as problem:
        trouble = to_data(sentences(problem.cause, problem.remedy))
        print(json.dumps({"trouble": trouble}), flush=True)


if __name__ == "__main__":
    main()
