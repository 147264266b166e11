"""The serving process's Prometheus metrics. `via` is the way a request came: topic or http."""

import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import NamedTuple

from prometheus_client import REGISTRY, Counter, Histogram, Info, generate_latest

from freshrank.schemas.messages import Request, Response
from freshrank.stores.meters import Stages

Answer = Callable[[Sequence[Request]], list[Response]]
_BUCKETS = (0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5)
_OUR_FAULTS = ("overloaded", "service-unavailable", "internal-server-error")

_REQUESTS = Counter("freshrank_serve_requests", "Requests answered with ads.", ["via"])
_FALLBACKS = Counter(
    "freshrank_serve_fallbacks", "Answers made without the user's interest.", ["via", "reason"]
)
ERRORS = Counter("freshrank_serve_errors", "Requests answered with an error.", ["via", "reason"])
_BATCH_SECONDS = Histogram(
    "freshrank_serve_batch_seconds", "Time to read and rank a batch.", ["via"], buckets=_BUCKETS
)
HTTP_SECONDS = Histogram(
    "freshrank_serve_http_seconds", "Time to answer over HTTP, waiting included.", buckets=_BUCKETS
)
TOPIC_WAIT_SECONDS = Histogram(
    "freshrank_serve_topic_wait_seconds",
    "How long the oldest request of a batch lay in Kafka.",
    buckets=(*_BUCKETS, 10, 60),
)
STAGES = Stages("serve")
_MODEL = Info("freshrank_serve_model", "The live model version.")
_topic_latencies = [0] * (len(_BUCKETS) + 1)  # requests, by the time that their batch took


class Totals(NamedTuple):
    """This process's answers since its start, by both ways in."""

    requests: int
    fallbacks: int
    errors: int
    bounds: tuple[float, ...]  # in seconds
    latencies: list[int]  # requests up to each bound and above the one before; then the slower


def counted(answer: Answer, via: str) -> Answer:
    """Moves each metric once a batch."""
    requests, seconds = _REQUESTS.labels(via), _BATCH_SECONDS.labels(via)
    # Prometheus would miss the first rise of a series that did not start at zero.
    _FALLBACKS.labels(via, "state-unavailable")
    for reason in _OUR_FAULTS if via == "http" else _OUR_FAULTS[-1:]:
        ERRORS.labels(via, reason)

    def answer_and_count(batch: Sequence[Request]) -> list[Response]:
        started = time.perf_counter()
        responses = answer(batch)
        seconds.observe(took := time.perf_counter() - started)
        refused = sum(map(bool, map(attrgetter("error"), responses)))
        requests.inc(len(responses) - refused)
        if via == "topic":
            _topic_latencies[bisect_left(_BUCKETS, took)] += len(responses)
        if refused:
            ERRORS.labels(via, "bad-request").inc(refused)
        reasons = [it.fallback for it in responses if it.fallback]
        for reason in set(reasons):
            _FALLBACKS.labels(via, reason).inc(reasons.count(reason))
        return responses

    return answer_and_count


def totals() -> Totals:
    reached = _values(HTTP_SECONDS, "_bucket")
    by_bucket = zip(reached, [0, *reached], _topic_latencies, strict=False)
    requests, fallbacks, errors = (
        sum(_values(it, "_total")) for it in (_REQUESTS, _FALLBACKS, ERRORS)
    )
    latencies = [upto - below + topic for upto, below, topic in by_bucket]
    return Totals(requests, fallbacks, errors, _BUCKETS, latencies)


def exposition(model_version: str) -> bytes:
    _MODEL.info({"version": model_version})
    return generate_latest(REGISTRY)


def _values(metric: Counter | Histogram, suffix: str) -> list[int]:
    [family] = metric.collect()
    return [int(sample.value) for sample in family.samples if sample.name.endswith(suffix)]
