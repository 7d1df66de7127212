"""For programs that embed the service: `with running(Settings()) as rt: create_app(rt)`."""

from app.entry.wiring.application import create_app, running
from app.kit.settings import Settings

__all__ = ["Settings", "create_app", "running"]
