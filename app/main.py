"""Puts the routes and the background work together."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

from fastapi import FastAPI

from app.access import endpoints as access
from app.agent_tools import endpoints as mcp
from app.console import site as console
from app.dify import endpoints as dify
from app.experiences import endpoints as experiences
from app.feedback import endpoints as feedback
from app.insights import endpoints as insights
from app.jobs import queue, schedule
from app.jobs.worker import Worker
from app.operations import endpoints as operations
from app.refinement import endpoints as refinement
from app.reflection import endpoints as reflection
from app.retrieval import endpoints as retrieval
from app.runtime import Runtime, open_runtime
from app.settings import Settings
from app.tasks import tasks_for
from app.tracing import endpoints as tracing
from app.transfer import endpoints as transfer
from app.web import docs, health, problems
from app.web.observing import Observing
from app.web.rate_limit import RateLimit
from app.web.slow_calls import SlowCalls

FEATURES = (
    retrieval,
    reflection,
    feedback,
    refinement,
    experiences,
    insights,
    transfer,
    dify,
    tracing,
    access,
    operations,
    health,
)


def create_app(rt: Runtime) -> FastAPI:
    app = FastAPI(
        title="Hindsight Store",
        version=version("hindsight-store"),
        description=docs.DESCRIPTION,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        # FastAPI would otherwise export to any OTEL_* address in the environment.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.runtime = rt
    app.state.rate_limit = RateLimit()
    app.state.slow_calls = SlowCalls()
    for feature in FEATURES:
        app.include_router(feature.router)
    app.router.routes.append(mcp.route)
    app.add_middleware(Observing)
    problems.install(app)
    docs.install(app)
    console.install(app)
    return app


@contextmanager
def running(settings: Settings) -> Iterator[Runtime]:
    """The runtime, with its worker and its schedule at work."""
    with open_runtime(settings) as rt:
        if rt.db.is_sqlite:
            queue.expire_leases(rt.db)
        tasks = tasks_for(rt)
        worker = Worker(rt, tasks)
        worker.start()
        scheduler = schedule.start(rt.db, tasks)
        try:
            yield rt
        finally:
            scheduler.shutdown()
            worker.stop()
