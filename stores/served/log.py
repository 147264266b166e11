"""Sends what a worker has served, from a thread of its own."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from prometheus_client import Counter

from freshrank.core.arrays import Longs, Records
from freshrank.core.ids import id_keys
from freshrank.core.model import Model
from freshrank.core.ranking import Ranked
from freshrank.schemas.messages import Id, Request
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.served.records import Served, encode, pack

_log = logging.getLogger(__name__)
_DROPPED = Counter("freshrank_served_dropped_requests", "Answers that could not be logged.")
# This thread's work holds up requests, so it packs in short steps and sends seldom. An anonymous
# request joins only feedback that comes after its record, so that one goes after the first step.
_STEP_SECONDS, _SEND_SECONDS = 0.04, 0.8
_CLOSE_SECONDS, _RETRY_SECONDS = 5, 1
# A record that is sent twice is joined once, so there is no need for idempotence.
_PRODUCER = {
    "compression_type": "lz4",
    "enable_idempotence": False,
    "max_block_ms": 5000,
    "request_timeout_ms": 5000,
    "delivery_timeout_ms": 10_000,
}
_MOST_WAITING = 400_000  # items, with each batch counted as ten more: about 80 MB
_PLENTY = 20_000


class _Batch(NamedTuple):
    keys: Longs  # of the ads, by catalog row
    ids: list[Id]
    queries: Records
    ranked: Ranked


_Packed = tuple[Records, Records]  # requests and items, as in Served


class ServedLog:
    """A Recommender's `on_served`, for any threads. It never waits, and drops what it must."""

    def __init__(self, settings: Settings, arm: str = "") -> None:
        self._settings, self._arm = settings, arm
        self._waiting = defaultdict[str, list[_Batch]](list)  # by model version
        self._load, self._lock = 0, threading.Lock()
        self._woken = threading.Condition(self._lock)
        self._urgent, self._closed = False, not settings.learn.enabled
        self._producer: Any = None
        self._failing = False
        self._thread = threading.Thread(None, self._run, "served-log", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Sends what is waiting, if Kafka takes it soon."""
        with self._lock:
            self._closed = True
            self._woken.notify()
        self._thread.join(_CLOSE_SECONDS)

    def __call__(
        self, model: Model, requests: Sequence[Request], queries: Records, ranked: Ranked
    ) -> None:
        if self._closed or not requests:
            return
        ids = [request.id for request in requests]
        with self._lock:
            if self._load > _MOST_WAITING:
                _DROPPED.inc(len(ids))
                return
            if not self._load:
                self._woken.notify()
            batch = _Batch(model.catalog.lookup.keys, ids, queries, ranked)
            self._waiting[model.version].append(batch)
            self._load += len(ranked.ads) + len(ids) + 10
            if self._load > _PLENTY or any(request.user is None for request in requests):
                self._urgent = True

    def _run(self) -> None:
        if self._closed:
            return
        self._send({})  # connects before the first answer
        while self._await_answers():
            if parts := self._gather():
                self._send(parts)
            if self._failing and not self._closed:
                time.sleep(_RETRY_SECONDS)
        if self._producer:
            kafka.abandon(self._producer)

    def _await_answers(self) -> bool:
        """False once the log is closed, and none is left."""
        with self._lock:
            self._woken.wait_for(lambda: self._load or self._closed)
            return self._load > 0

    def _gather(self) -> dict[str, list[_Packed]]:
        parts: dict[str, list[_Packed]] = {}
        deadline, is_last = time.monotonic() + _SEND_SECONDS, False
        while not is_last:
            time.sleep(_STEP_SECONDS)
            with self._lock:
                taken, self._waiting = self._waiting, defaultdict(list)
                if is_last := self._urgent or self._closed or time.monotonic() > deadline:
                    self._load, self._urgent = 0, False
            for version, batches in taken.items():
                try:
                    parts[version] = [*parts.get(version, ()), _packed(batches)]
                except Exception as error:  # were this thread to end, all learning would, unseen
                    self._drop(sum(len(batch.ids) for batch in batches), error)
        return parts

    def _send(self, parts: dict[str, list[_Packed]]) -> None:
        topic = self._settings.kafka.topic("served")
        try:
            if self._failing or self._producer is None:
                kafka.ensure_topics(self._settings, "served")
            self._producer = self._producer or kafka.producer(self._settings, **_PRODUCER)
            # `send` has no back-pressure, so waiting here is what bounds the memory.
            for sent in [self._producer.send(topic, record) for record in self._records(parts)]:
                sent.get()
        except Exception as error:
            self._drop(sum(len(requests) for own in parts.values() for requests, _ in own), error)
            return
        if self._failing:
            _log.info("Answers are logged for learning again.")
        self._failing = False

    def _drop(self, requests: int, error: Exception) -> None:
        _DROPPED.inc(requests)
        if not self._failing:
            _log.warning("Answers are not logged for learning for now: %r", error)
        self._failing = True

    def _records(self, parts: dict[str, list[_Packed]]) -> Iterator[bytes]:
        for version, own in parts.items():
            # Joining bytes is far quicker than joining records.
            joined = (np.frombuffer(b"".join(it), it[0].dtype) for it in zip(*own, strict=True))
            yield from encode(Served(version, self._arm, *joined))


def _packed(batches: list[_Batch]) -> _Packed:
    ranked = [batch.ranked for batch in batches]
    asked = (
        id_keys([id_ for batch in batches for id_ in batch.ids])[0],
        np.concatenate([batch.queries["user"] for batch in batches]),
        np.concatenate([it.moments for it in ranked]),
    )
    # Each batch's starts begin at 0 again, and the steps between batches are left out.
    steps = np.diff(np.concatenate([it.starts for it in ranked]))
    seams = np.cumsum([len(it.starts) for it in ranked])[:-1] - 1
    return pack(
        asked,
        np.delete(steps, seams),
        np.concatenate([batch.keys[batch.ranked.ads] for batch in batches]),
        np.concatenate([it.fields for it in ranked]),
        np.concatenate([it.propensities for it in ranked]),
    )
