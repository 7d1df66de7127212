"""The store's own gauges, read from the database at each scrape."""

from collections.abc import Iterator

import sqlalchemy as sa
from prometheus_client import REGISTRY, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from app.db import now
from app.experiences.models import Experience
from app.jobs.models import Job
from app.runtime import Runtime


class _StoreCollector(Collector):
    def __init__(self, rt: Runtime) -> None:
        self._rt = rt

    def collect(self) -> Iterator[Metric]:
        with self._rt.db.read() as session:
            for name, text, column in (
                ("jobs", "Jobs that wait or run.", Job.kind),
                ("experiences", "Lessons and corrections.", Experience.status),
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
            "hindsight_index_backlog", "Changes that wait for the index.", self._rt.indexer.backlog
        )


def exposition(rt: Runtime) -> bytes:
    return generate_latest(REGISTRY) + generate_latest(_StoreCollector(rt))
