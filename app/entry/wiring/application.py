"""Puts the routes and the background work together."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from importlib.metadata import version

import anyio
from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

from app.entry.agent_tools import endpoints as mcp
from app.entry.agent_tools.catalog import ToolHandlers
from app.entry.console import site as console
from app.entry.dify import endpoints as dify
from app.entry.exam.running import Examiner
from app.entry.gateway import endpoints as gateway
from app.entry.gateway.gateway import Gateway
from app.entry.monitoring import health, metrics
from app.entry.otlp import endpoints as otlp
from app.entry.wiring.runtime import Runtime, open_runtime
from app.entry.wiring.tasks import tasks_for
from app.features.access import endpoints as access
from app.features.api.admission import Admission
from app.features.api.dependencies import Backlog
from app.features.api.rate_limit import RateLimit
from app.features.changes import endpoints as changes
from app.features.evaluation import endpoints as evaluation
from app.features.feedback import endpoints as feedback
from app.features.feedback.service import give
from app.features.insights import endpoints as insights
from app.features.knowledge import endpoints as knowledge
from app.features.learning import endpoints as learning
from app.features.learning.service import reflect
from app.features.providers import endpoints as providers
from app.features.record import endpoints as record
from app.features.refinement import endpoints as refinement
from app.features.refinement.service import Refiner
from app.features.serving import endpoints as serving
from app.features.transfer import endpoints as transfer
from app.features.watching import endpoints as watching
from app.kit.jobs import queue, schedule
from app.kit.jobs.worker import Worker
from app.kit.settings import Settings
from app.kit.web import docs, problems
from app.kit.web.observing import Observing
from app.kit.web.slow_calls import Shutdown, SlowCalls

# Enough for several workspaces to fill their lanes and leave threads for the others.
THREADS = 200
# Routes are tried in turn, so those come first that a user waits for at every call.
ROUTES = (
    gateway,
    serving,
    learning,
    feedback,
    refinement,
    record,
    knowledge,
    changes,
    evaluation,
    watching,
    insights,
    transfer,
    dify,
    otlp,
    access,
    providers,
    metrics,
    health,
)


def _parts(rt: Runtime) -> dict[type, object]:
    """What a route can ask for, by type."""
    shutdown = Shutdown()
    refiner = Refiner(rt.db, rt.retriever, rt.writer, rt.llms, shutdown)
    tools = ToolHandlers(
        retrieve=rt.retriever.retrieve,
        reflect=partial(reflect, rt.db, rt.llms),
        feedback=partial(give, rt.db),
        refine=refiner.refine,
        evaluate=refiner.evaluate,
    )
    shared = (rt.settings, rt.db, rt.searcher, rt.writer, rt.llms, rt.llms.providers, rt.retriever)
    slow = SlowCalls()
    relay = Gateway(
        rt.db, rt.settings, rt.llms.providers, refiner, slow, rt.meter, rt.pending_calls
    )
    of_gateway = (relay, rt.meter, Backlog(rt.pending_calls.record))
    own = (refiner, tools, shutdown, RateLimit(), Admission(), slow, Examiner())
    return {type(part): part for part in (*shared, *of_gateway, *own)}


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    anyio.to_thread.current_default_thread_limiter().total_tokens = THREADS
    async with app.state.parts[Gateway].running():
        yield


def create_app(rt: Runtime | None) -> FastAPI:
    """Without a runtime, the app can only describe itself."""
    app = FastAPI(
        title="Hindsight Store",
        version=version("hindsight-store"),
        description=docs.DESCRIPTION,
        lifespan=_lifespan,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        # FastAPI would otherwise export to any OTEL_* address in the environment.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.state.parts = _parts(rt) if rt else {}
    for module in ROUTES:
        app.include_router(module.router)
    app.include_router(gateway.elsewhere)
    app.router.routes.append(mcp.route)
    if rt and (origins := [site.rstrip("/") for site in rt.settings.allowed_origins]):
        # Without credentials, so no other site can act with the console's cookie.
        app.add_middleware(
            CORSMiddleware,
            allow_origins=origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["*"],
        )
    app.add_middleware(Observing)
    problems.install(app)
    docs.install(app)
    console.install(app)
    return app


@contextmanager
def running(settings: Settings) -> Iterator[Runtime]:
    """The runtime, with its worker and its schedule at work."""
    with open_runtime(settings) as rt, rt.llms.providers.following_changes():
        if rt.db.is_sqlite:
            queue.expire_leases(rt.db)
        tasks = tasks_for(rt)
        worker = Worker(rt.db, rt.settings, tasks)
        worker.start()
        scheduler = schedule.start(rt.db, tasks)
        try:
            yield rt
        finally:
            scheduler.shutdown()
            worker.stop()
