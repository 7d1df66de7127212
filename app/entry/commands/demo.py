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
from app.entry.demo import model, traffic
from app.entry.wiring.application import create_app, running
from app.kit import logs
from app.kit.settings import Settings

_KEPT = ("embedding_base_url", "hub_url")


def demo(
    port: Port = 8000, browser: Annotated[bool, typer.Option(help="Open the console.")] = True
) -> None:
    """Open the console on example lessons and simulated traffic. Nothing is kept."""
    key = keys.new_key()
    with (
        TemporaryDirectory(prefix="hindsight-demo-") as folder,
        reserve("127.0.0.1", port) as listener,
    ):
        # Only the embedding settings carry over: the real store and its LLM stay out of it.
        apart = dict.fromkeys(
            name for name in Settings.model_fields if name.endswith("_url") and name not in _KEPT
        )
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        scripted = {"llm_base_url": url + model.PATH, "llm_model": "scripted", "llm_api_key": None}
        settings = Settings().model_copy(
            update=apart | scripted | {"data_dir": Path(folder), "admin_key": key}
        )
        with running(settings) as rt:
            app = create_app(rt)
            app.include_router(model.router)
            app.state.is_demo = True
            server = web_server(app)

            def show() -> None:
                while not server.started:
                    time.sleep(0.05)
                traffic.play(url, key)
                traffic.spread_over_days(rt.db)
                address = f"{url}/console/sign-in#key={key}"
                print(
                    f"\nThe lessons are examples and the traffic is simulated. Ctrl+C ends it.\n\n    {address}\n",
                    flush=True,
                )
                if browser:
                    webbrowser.open(address)

            logs.configure("warning")
            threading.Thread(target=show, daemon=True).start()
            run_until_stopped(server, listener)
