"""The streaming job's /healthz and /metrics."""

import logging
import time
from collections.abc import Iterator

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from freshrank.core.exposure import OUTCOMES
from freshrank.streaming.reconcile import Standing


class StreamMetrics(Collector):
    """Shows the job's last report, so that a scrape waits for neither Redis nor Kafka."""

    def __init__(self) -> None:
        self._last: tuple[Standing, float] | None = None
        self._restarts = 0

    def report(self, standing: Standing) -> None:
        self._last = standing, time.time()

    def count_restart(self, record: logging.LogRecord) -> bool:
        """A filter for the job's logger: a failing job makes no reports, but it does warn."""
        self._restarts += record.getMessage().startswith("Starting again")
        return True

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily(
            "freshrank_stream_restarts", "Failures that the job started again from.", self._restarts
        )
        if not self._last:
            return
        standing, when = self._last
        yield GaugeMetricFamily(
            "freshrank_stream_checked_timestamp_seconds", "When lag and counts were read.", when
        )
        lag = GaugeMetricFamily(
            "freshrank_stream_lag_records", "Records not yet in Redis.", labels=["topic"]
        )
        for position in standing.positions:
            lag.add_metric([position.topic.name], position.lag)
        yield lag
        counts = CounterMetricFamily(
            "freshrank_stream_counted", "What the ledgers in Redis have counted.", labels=["kind"]
        )
        for kind in (*OUTCOMES, "dead_letters"):
            counts.add_metric([kind], standing.counts.get(kind, 0))
        yield counts

    def app(self) -> Starlette:
        async def healthz(_: Request) -> Response:
            # The job outlasts outages by itself, and exits when it cannot.
            return PlainTextResponse("ok\n")

        async def scrape(_: Request) -> Response:
            return Response(generate_latest(self), media_type=CONTENT_TYPE_PLAIN_0_0_4)

        return Starlette(routes=[Route("/healthz", healthz), Route("/metrics", scrape)])
