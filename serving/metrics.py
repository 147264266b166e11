"""The serving process's Prometheus metrics. `via` is the way a request came: topic or http."""

import collections
import time
from collections.abc import Callable, Sequence
from operator import attrgetter

from prometheus_client import REGISTRY, Counter, Histogram, Info, generate_latest

from freshrank.schemas.messages import Request, Response

Answer = Callable[[Sequence[Request]], list[Response]]
_BUCKETS = (0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 2.5)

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
_MODEL = Info("freshrank_serve_model", "The live model version.")


def counted(answer: Answer, via: str) -> Answer:
    """Moves each metric once a batch."""
    requests, seconds = _REQUESTS.labels(via), _BATCH_SECONDS.labels(via)

    def answer_and_count(batch: Sequence[Request]) -> list[Response]:
        started = time.perf_counter()
        responses = answer(batch)
        seconds.observe(time.perf_counter() - started)
        requests.inc(len(responses))
        reasons = filter(None, map(attrgetter("fallback"), responses))
        for reason, count in collections.Counter(reasons).items():
            _FALLBACKS.labels(via, reason).inc(count)
        return responses

    return answer_and_count


def exposition(model_version: str) -> bytes:
    _MODEL.info({"version": model_version})
    return generate_latest(REGISTRY)
