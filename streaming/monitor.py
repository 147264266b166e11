"""The streaming job's Prometheus metrics, and its pulse in Redis."""

import time
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from prometheus_client import REGISTRY, Counter
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from freshrank.core.exposure import OUTCOMES
from freshrank.stores.timings import FRESHNESS_BOUNDS, Freshness, Timings
from freshrank.streaming.reconcile import Standing


class _Check(NamedTuple):
    standing: Standing
    stage_seconds: dict[str, float]
    freshness: Freshness
    time: float


class _LastCheck(Collector):
    """Shows what the job saw last, so that a scrape waits for neither Redis nor Kafka."""

    check: _Check | None = None

    def collect(self) -> Iterator[Metric]:
        check = self.check
        yield GaugeMetricFamily(
            "freshrank_stream_checked_timestamp_seconds",
            "When Redis was last compared with Kafka, or 0.",
            check.time if check else 0,
        )
        if not check:
            return
        lag = GaugeMetricFamily(
            "freshrank_stream_lag_records", "Records not yet in Redis.", labels=["topic"]
        )
        for position in check.standing.positions:
            lag.add_metric([position.topic.name], position.lag)
        counts = CounterMetricFamily(
            "freshrank_stream_counted", "What the ledgers in Redis have counted.", labels=["kind"]
        )
        for kind, count in (_NO_COUNTS | dict(check.standing.counts)).items():
            counts.add_metric([kind], count)
        stages = CounterMetricFamily(
            "freshrank_stream_stage_seconds", "Time of all tasks, by stage.", labels=["stage"]
        )
        for stage, seconds in check.stage_seconds.items():
            stages.add_metric([stage], seconds)
        yield from (lag, counts, stages)
        yield HistogramMetricFamily(
            "freshrank_stream_freshness_seconds",
            "From a record's Kafka timestamp until its events are in Redis.",
            list(zip(_BOUNDS, accumulate(check.freshness.counts), strict=True)),
            check.freshness.seconds,
        )


_BOUNDS = [*map(floatToGoString, FRESHNESS_BOUNDS), "+Inf"]
_NO_COUNTS = dict.fromkeys((*OUTCOMES, "dead_letters"), 0)
_RESTARTS = Counter("freshrank_stream_restarts", "Failed attempts that the job started again from.")
_LAST = _LastCheck()
REGISTRY.register(_LAST)


def checked(standing: Standing, timings: Timings) -> None:
    """The job has compared Redis with Kafka."""
    timings.beat()
    _LAST.check = _Check(standing, *timings.read(), time.time())


def restarted() -> None:
    _RESTARTS.inc()
