"""The store's own gauges, read from the database at each scrape."""

from collections.abc import Iterator

import sqlalchemy as sa
from fastapi import Response
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from app.core.knowledge.models import Item
from app.core.workspaces.keys import DEFAULT_WORKSPACE
from app.features.api.dependencies import DatabaseDep, WriterDep
from app.features.api.routing import Admin, api_router
from app.kit.clock import now
from app.kit.database.engine import Database
from app.kit.errors import Forbidden
from app.kit.jobs.models import Job
from app.search.writer import IndexWriter

router = api_router("Operations")


class _StoreCollector(Collector):
    def __init__(self, db: Database, writer: IndexWriter) -> None:
        self._db = db
        self._writer = writer

    def collect(self) -> Iterator[Metric]:
        with self._db.read() as session:
            for name, text, column in (
                ("jobs", "Jobs that wait or run.", Job.kind),
                ("experiences", "Lessons and corrections.", Item.status),
            ):
                gauge = GaugeMetricFamily(f"hindsight_{name}", text, labels=[column.key])
                for label, count in session.execute(
                    sa.select(column, sa.func.count()).group_by(column)
                ):
                    gauge.add_metric([label], count)
                yield gauge
            oldest = session.scalar(sa.select(sa.func.min(Job.run_at))) or now()
        yield GaugeMetricFamily(
            "hindsight_job_delay_seconds",
            "How overdue the oldest job is.",
            max((now() - oldest).total_seconds(), 0),
        )
        yield GaugeMetricFamily(
            "hindsight_index_backlog", "Changes that wait for the index.", self._writer.backlog
        )


@router.get("/metrics", response_class=Response)
def get_metrics(db: DatabaseDep, writer: WriterDep, actor: Admin) -> Response:
    """For Prometheus. It counts all workspaces, so it takes an admin of the workspace `default`."""
    if not (actor.is_operator or actor.workspace == DEFAULT_WORKSPACE):
        raise Forbidden(
            "Metrics cover every workspace.",
            "Use an admin key of the workspace `default`.",
            field="Authorization",
        )
    text = generate_latest(REGISTRY) + generate_latest(_StoreCollector(db, writer))
    return Response(text, media_type=CONTENT_TYPE_LATEST)
