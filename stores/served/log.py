"""Sends what a worker has served, from a thread of its own."""

import itertools
import logging
import threading
import time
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
    version: str
    keys: Longs  # of the ads, by catalog row
    ids: list[Id]
    queries: Records
    ranked: Ranked


class ServedLog:
    """A Recommender's `on_served`, for any threads. It never waits, and drops what it must."""

    def __init__(self, settings: Settings, arm: str = "") -> None:
        self._settings, self._arm = settings, arm
        self._waiting: list[_Batch] = []
        self._load, self._lock = 0, threading.Lock()
        self._due, self._closed = threading.Event(), not settings.learn.enabled
        self._urgent = False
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
        self._closed = True
        self._due.set()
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
                self._due.set()
            self._waiting.append(
                _Batch(model.version, model.catalog.lookup.keys, ids, queries, ranked)
            )
            self._load += len(ranked.ads) + len(ids) + 10
            if self._load > _PLENTY or any(request.user is None for request in requests):
                self._urgent = True

    def _run(self) -> None:
        if self._closed:
            return
        self._send([])  # connects before the first answer
        while self._waiting or not self._closed:
            self._due.wait()
            if parts := self._gather():
                self._send(parts)
            if self._failing and not self._closed:
                time.sleep(_RETRY_SECONDS)
        if self._producer:
            self._producer.close()

    def _gather(self) -> list[Served]:
        parts, deadline, is_last = list[Served](), time.monotonic() + _SEND_SECONDS, False
        while not is_last:
            time.sleep(_STEP_SECONDS)
            with self._lock:
                batches, self._waiting = self._waiting, []
                if is_last := self._urgent or self._closed or time.monotonic() > deadline:
                    self._load, self._urgent = 0, False
                    self._due.clear()
            try:
                parts += self._packed(batches)
            except Exception as error:  # were this thread to end, all learning would, in silence
                self._drop(sum(len(batch.ids) for batch in batches), error)
        return parts

    def _send(self, parts: list[Served]) -> None:
        topic = self._settings.kafka.topic("served")
        try:
            if self._failing or self._producer is None:
                kafka.ensure_topics(self._settings, "served")
            self._producer = self._producer or kafka.producer(self._settings, **_PRODUCER)
            # `send` has no back-pressure, so waiting here is what bounds the memory.
            for sent in [self._producer.send(topic, record) for record in _records(parts)]:
                sent.get()
        except Exception as error:
            self._drop(sum(len(part.requests) for part in parts), error)
            return
        if self._failing:
            _log.info("Answers are logged for learning again.")
        self._failing = False

    def _drop(self, requests: int, error: Exception) -> None:
        _DROPPED.inc(requests)
        if not self._failing:
            _log.warning("Answers are not logged for learning for now: %r", error)
        self._failing = True

    def _packed(self, batches: list[_Batch]) -> Iterator[Served]:
        for version, group in itertools.groupby(batches, lambda batch: batch.version):
            own = list(group)
            ranked = [batch.ranked for batch in own]
            asked = (
                id_keys([id_ for batch in own for id_ in batch.ids])[0],
                np.concatenate([batch.queries["user"] for batch in own]),
                np.concatenate([it.moments for it in ranked]),
            )
            # Each batch's starts begin at 0 again, and the steps between batches are left out.
            steps = np.diff(np.concatenate([it.starts for it in ranked]))
            seams = np.cumsum([len(it.starts) for it in ranked])[:-1] - 1
            packed = pack(
                asked,
                np.delete(steps, seams),
                np.concatenate([batch.keys[batch.ranked.ads] for batch in own]),
                np.concatenate([it.fields for it in ranked]),
                np.concatenate([it.propensities for it in ranked]),
            )
            yield Served(version, self._arm, *packed)


def _records(parts: list[Served]) -> Iterator[bytes]:
    for labels, group in itertools.groupby(parts, lambda part: (part.version, part.arm)):
        requests, items = zip(*((part.requests, part.items) for part in group), strict=True)
        # Joining bytes is far quicker than joining records.
        joined = (np.frombuffer(b"".join(own), own[0].dtype) for own in (requests, items))
        yield from encode(Served(*labels, *joined))
