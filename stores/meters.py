"""Prometheus metrics that the long-running parts have in common. Make each once, on import."""

from collections import defaultdict
from collections.abc import Iterator
from time import perf_counter

from prometheus_client import REGISTRY, Counter, Gauge
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector


class Stopwatch:
    """`lap(stage)` charges the time since the last lap, or since the start, to that stage."""

    def __init__(self, seconds: defaultdict[str, float]) -> None:
        self._seconds, self._since = seconds, perf_counter()

    def lap(self, stage: str) -> None:
        before, self._since = self._since, perf_counter()
        self._seconds[stage] += self._since - before


class Stages(Collector):
    """Where a part's time goes. Plain sums, because a Counter's lock would slow each request."""

    def __init__(self, part: str) -> None:
        self._name = f"freshrank_{part}_stage_seconds"
        self._seconds = defaultdict[str, float](float)
        REGISTRY.register(self)

    def stopwatch(self) -> Stopwatch:
        return Stopwatch(self._seconds)

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily(self._name, "Time by stage.", labels=["stage"])
        for stage, seconds in self._seconds.copy().items():
            family.add_metric([stage], seconds)
        yield family


class Meter(Stages):
    """A part that works through records in rounds: the learner, the archive or a replay."""

    def __init__(self, part: str) -> None:
        super().__init__(part)
        self._records = Counter(f"freshrank_{part}_records", "Records dealt with.")
        self._failures = Counter(f"freshrank_{part}_failures", "Rounds that failed.")
        self._waiting = Gauge(f"freshrank_{part}_waiting_records", "Records still to deal with.")
        self._worked = Gauge(
            f"freshrank_{part}_worked_timestamp_seconds", "When a round last ended well, or 0."
        )

    def worked(self, records: int, waiting: int = 0) -> None:
        """Call it after every good round, also one that found nothing to do."""
        self._records.inc(records)
        self._waiting.set(waiting)
        self._worked.set_to_current_time()

    def failed(self) -> None:
        self._failures.inc()
