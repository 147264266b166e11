"""The last hour of the pipeline's health, so that a newly opened page has a past."""

import logging
import threading
from collections import deque
from contextlib import closing, suppress
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.serving import metrics
from freshrank.serving.http import Endpoint
from freshrank.stores.health import Health, HealthProbe
from freshrank.stores.models import LiveModel, ModelStore
from freshrank.stores.timings import quantile

log = logging.getLogger(__name__)

SAMPLE_SECONDS, KEPT = 5.0, 720
_CLICK_RATE_SAMPLES = 12  # a single sample has too few clicks


class Sample(Struct, frozen=True, gc=False):
    """The time since the sample before. Rates are by the second, and delays are in seconds.

    Null is what an outage hid, or what had nothing to measure.
    """

    time: float
    events: float | None
    feedback: float | None
    lag: int | None
    freshness_p50: float | None
    freshness_p99: float | None
    dead_letters: Annotated[int | None, Meta(description="In all.")]
    click_rate: Annotated[float | None, Meta(description="Over the last minute.")]
    requests: float
    errors: float
    fallback_share: float | None
    latency_p50: float | None
    latency_p99: float | None


class Pulse(Struct):
    """How the pipeline stands, and how it has stood."""

    model: str
    simulated: Annotated[bool, Meta(description="The live model was trained on simulated data.")]
    streaming: Annotated[bool | None, Meta(description="Whether a streaming job runs.")]
    problems: Annotated[dict[str, str], Meta(description="By server: `kafka` or `redis`.")]
    kept: Annotated[int, Meta(description="The most samples that the worker keeps.")]
    samples: Annotated[list[Sample], Meta(description="Oldest first.")]


class PulseQuery(Struct, forbid_unknown_fields=True):
    since: Annotated[float, Meta(description="Only the samples after these Unix seconds.")] = 0


class Reading(NamedTuple):
    """Running totals."""

    health: Health
    served: metrics.Totals


def _rise(before: Health, now: Health, *names: str) -> int | None:
    if "redis" in before.problems or "redis" in now.problems:
        return None
    rise = sum(now.counts.get(name, 0) - before.counts.get(name, 0) for name in names)
    return rise if rise >= 0 else None  # Redis lost its data, and counts from nothing again


def _ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def sample(oldest: Reading, before: Reading, now: Reading) -> Sample:
    (health, served), seconds = now, max(now.health.time - before.health.time, 1e-3)
    events = _rise(before.health, health, "events")
    feedback = _rise(before.health, health, "impressions", "clicks", "dismissals")
    freshness = health.freshness.since(
        health.freshness if events is None else before.health.freshness
    )
    requests = served.requests - before.served.requests
    latencies = [a - b for a, b in zip(served.latencies, before.served.latencies, strict=True)]
    return Sample(
        time=health.time,
        events=_ratio(events, seconds),
        feedback=_ratio(feedback, seconds),
        lag=health.lag,
        freshness_p50=freshness.quantile(0.5),
        freshness_p99=freshness.quantile(0.99),
        dead_letters=None if "redis" in health.problems else health.counts.get("dead_letters", 0),
        click_rate=_ratio(*(_rise(oldest.health, health, it) for it in ("clicks", "impressions"))),
        requests=requests / seconds,
        errors=(served.errors - before.served.errors) / seconds,
        fallback_share=_ratio(served.fallbacks - before.served.fallbacks, requests),
        latency_p50=quantile(latencies, served.bounds, 0.5),
        latency_p99=quantile(latencies, served.bounds, 0.99),
    )


class History:
    """Samples on a thread of its own. Open pages only read what it left, however many they are."""

    def __init__(self, settings: Settings, live: LiveModel) -> None:
        self._settings, self._live, self._store = settings, live, ModelStore(settings)
        self._samples = deque[Sample](maxlen=KEPT)
        self._readings = deque[Reading](maxlen=_CLICK_RATE_SAMPLES)
        self._health = Health(0)
        self._version, self._simulated = "", False
        self._closed = threading.Event()
        threading.Thread(None, self._run, "console-history", daemon=True).start()

    def endpoints(self) -> list[Endpoint]:
        summary = "Read the last hour of the pipeline's health"
        return [
            Endpoint("GET", "/v1/console/health", self._pulse, "public", summary, PulseQuery, Pulse)
        ]

    def close(self) -> None:
        self._closed.set()

    def _pulse(self, query: PulseQuery) -> Pulse:
        if (version := self._live.current().version) != self._version:
            with suppress(UserError):  # the models page says what is wrong with the store
                self._simulated = bool(self._store.manifest(version).report.get("simulated"))
            self._version = version
        health = self._health
        samples = [it for it in self._samples.copy() if it.time > query.since]
        return Pulse(version, self._simulated, health.streaming, health.problems, KEPT, samples)

    def _run(self) -> None:
        with closing(HealthProbe(self._settings)) as probe:
            while not self._closed.is_set():
                try:
                    self._take(Reading(probe.read(), metrics.totals()))
                except Exception:
                    log.exception("Could not sample the pipeline's health.")
                self._closed.wait(SAMPLE_SECONDS)

    def _take(self, now: Reading) -> None:
        if self._readings:
            self._samples.append(sample(self._readings[0], self._readings[-1], now))
        self._readings.append(now)
        self._health = now.health
