"""Shows the loop on a scratch store, with a scripted model in place of an LLM."""

import threading
import time
import webbrowser
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from app.core.workspaces import keys
from app.entry.commands.serve import Port, reserve, run_until_stopped, web_server
from app.entry.demo import playing, provider
from app.entry.demo.story import LANGUAGES, story_in
from app.entry.wiring.application import create_app, running
from app.kit import logs
from app.kit.settings import Settings

# Only the embedding settings carry over: the real store and its models stay out of it.
_KEPT = {"embedding_model", "embedding_base_url", "embedding_api_key", "hub_url"}


def demo(
    port: Port = 8000, browser: Annotated[bool, typer.Option(help="Open the console.")] = True
) -> None:
    """Open the console on two made-up weeks of a shop's support bot. Nothing is kept."""
    key = keys.new_key()
    with (
        TemporaryDirectory(prefix="hindsight-demo-") as folder,
        reserve("127.0.0.1", port) as listener,
    ):
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        settings = Settings.model_construct(
            data_dir=Path(folder),
            admin_key=key,
            # So that a busy machine does not change the story.
            gateway_retrieval_seconds=playing.PATIENCE_SECONDS,
            **Settings().model_dump(include=_KEPT),
        )
        with running(settings) as rt:
            app = create_app(rt)
            app.include_router(provider.router)
            app.state.demo_workspaces = {x: story_in(x).workspace for x in LANGUAGES}
            server = web_server(app)

            def show() -> None:
                while not server.started:
                    time.sleep(0.05)
                try:
                    playing.play(rt.db, url, key)
                except Exception:
                    # Otherwise it would run on, with no address to open.
                    server.should_exit = True
                    raise
                address = f"{url}/console/sign-in#key={key}"
                print(
                    f"\nThe shop is made up and its model is scripted. Ctrl+C ends it.\n\n    {address}\n",
                    flush=True,
                )
                if browser:
                    webbrowser.open(address)

            logs.configure("warning")
            threading.Thread(target=show, daemon=True).start()
            run_until_stopped(server, listener)
