"""Runs the service."""

import asyncio
import ctypes
import gc
import platform
import signal
import socket
import sys
from typing import Annotated, Any

import typer
import uvicorn
from fastapi import FastAPI

from app.core.workspaces import keys
from app.entry.console import sign_ins
from app.entry.exam.running import clear_leftovers
from app.entry.wiring.application import create_app, running
from app.kit.errors import Conflict
from app.kit.settings import Settings
from app.kit.web.slow_calls import Shutdown

SHUTDOWN_SECONDS = 20
# Then a request that waits on a model answers with what it has.
FINISH_SECONDS = 5
# glibc's numbers for the sizes from which it gives freed memory back.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3

Host = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535)]
Link = Annotated[bool, typer.Option(help="Print a sign-in link, as the first start does.")]


def reserve(host: str, port: int) -> socket.socket:
    """Bound before anything slow, so that a taken port is the first thing that is said."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise Conflict(
            f"Can't listen on {host}:{port}: {error.strerror}.", "Choose another --port or --host."
        ) from None
    return listener


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        app: Any = self.config.app
        asyncio.get_running_loop().call_later(FINISH_SECONDS, app.state.parts[Shutdown].set)
        await super().shutdown(sockets)


def web_server(app: FastAPI) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    return _Server(config)


def run_until_stopped(server: uvicorn.Server, listener: socket.socket) -> None:
    # Uvicorn raises the signal again when it is done; by default that would skip our own clean-up.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    # What start-up made lives for ever; left in, the collector walks it again and again.
    gc.freeze()
    # A retrieval lets go of Python's lock many times, and each time waits this long for a busy thread.
    sys.setswitchinterval(0.001)
    if platform.libc_ver()[0] == "glibc":
        # It would otherwise raise this limit by itself, and each thread would keep a large body's memory.
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 2**20)
        libc.mallopt(M_TRIM_THRESHOLD, 8 * 2**20)
    server.run(sockets=[listener])


def serve(host: Host = "127.0.0.1", port: Port = 8000, link: Link = False) -> None:
    """Run the API and the background jobs."""
    settings = Settings()
    with reserve(host, port) as listener, running(settings) as rt:
        clear_leftovers(settings.data_dir)
        port = listener.getsockname()[1]
        key = None if settings.admin_key else keys.issue_admin_key(rt.db, replace=False)
        if key:
            print(f"\nYour admin key, shown only this once:\n\n    {key}\n")
        print(f"Hindsight Store is at http://{host}:{port} (console: /console, API docs: /docs)")
        if key or link:
            reached = "localhost" if host in ("0.0.0.0", "::") else host
            url = settings.public_url or f"http://{reached}:{port}"
            print("\nOpen this link to sign in. It works once, within an hour:\n")
            print(f"    {sign_ins.new_link(rt.db, settings, url)}\n")
        sys.stdout.flush()
        run_until_stopped(web_server(create_app(rt)), listener)
