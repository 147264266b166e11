"""Prometheus metrics that the long-running parts have in common. Make each once, on import."""

from collections.abc import Callable
from time import perf_counter

from prometheus_client import Counter, Gauge


class Stopwatch:
    """`lap(stage)` charges the time since the last lap, or since the start, to that stage."""

    def __init__(self, charge: Callable[[str, float], None]) -> None:
        self._charge, self._since = charge, perf_counter()

    def lap(self, stage: str) -> None:
        before, self._since = self._since, perf_counter()
        self._charge(stage, self._since - before)


class Stages:
    """Where a part's time goes."""

    def __init__(self, part: str) -> None:
        self._seconds = Counter(f"freshrank_{part}_stage_seconds", "Time by stage.", ["stage"])
        self._by_stage: dict[str, Counter] = {}  # quicker than `labels`, which takes a lock

    def stopwatch(self) -> Stopwatch:
        return Stopwatch(self._charge)

    def _charge(self, stage: str, seconds: float) -> None:
        if stage not in self._by_stage:
            self._by_stage[stage] = self._seconds.labels(stage)
        self._by_stage[stage].inc(seconds)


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
