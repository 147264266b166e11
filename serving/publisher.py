"""Sends records to Kafka from an event loop, which it never blocks."""

import asyncio
import itertools
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from kafka.errors import KafkaError

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka

_MAX_OPEN = 5000
_RETRY_SECONDS = 1.0  # how long a failure to connect stands for the records after it


def as_records(
    topic: str, users: Sequence[object], lines: Sequence[bytes]
) -> list[tuple[bytes, bytes]]:
    """Events make one record, which Kafka takes whole or not at all. Feedback is safe to send
    again, and makes one for each user, so that a click follows its impression in one partition."""
    by_key: dict[bytes, list[bytes]] = {}
    for user, line in zip(users, lines, strict=True):
        by_key.setdefault(str(user if topic == "feedback" else users[0]).encode(), []).append(line)
    return [(key, b"\n".join(own)) for key, own in by_key.items()]


class _Parcel(NamedTuple):
    topic: str
    records: Sequence[tuple[bytes, bytes]]  # keys and values
    partition: int | None
    outcome: Future[None]


class Publisher:
    """Connects when it is first used, and again after a failure. It `creates` a missing topic."""

    def __init__(self, settings: Settings, timeout: float, creates: bool = True) -> None:
        self._creates = creates
        self._settings, self._timeout, self._open = settings, timeout, 0
        self._waiting = SimpleQueue[_Parcel | None]()
        self._producer: Any = None
        self._failed: Any = None  # the producer that last lost a record
        self._topics: set[str] = set()
        threading.Thread(None, self._run, "publisher", daemon=True).start()

    async def publish(
        self, topic: str, records: Sequence[tuple[bytes, bytes]], partition: int | None = None
    ) -> None:
        """Returns once Kafka has each key and value. After an error, they may yet arrive."""
        if self._open >= _MAX_OPEN:
            raise kafka.KafkaUnavailableError("Too many calls are waiting for Kafka. Try again.")
        parcel = _Parcel(topic, records, partition, Future())
        self._waiting.put(parcel)
        self._open += 1
        try:
            async with asyncio.timeout(self._timeout):
                await asyncio.wrap_future(parcel.outcome)
        except (TimeoutError, KafkaError) as error:
            cause = str(error) or f"no word in {self._timeout:g} s"
            raise kafka.KafkaUnavailableError(
                f"Kafka did not confirm delivery ({cause}). Check that it runs, and send again."
            ) from None
        finally:
            self._open -= 1

    def close(self) -> None:
        self._waiting.put(None)

    def _run(self) -> None:
        refusal, retry_at = "", 0.0
        while parcel := self._waiting.get():
            if parcel.outcome.cancelled():
                continue
            if time.monotonic() < retry_at:
                _settle(parcel, kafka.KafkaUnavailableError(refusal))
                continue
            try:
                self._send(parcel)
            except UserError as error:
                refusal, retry_at = str(error), time.monotonic() + _RETRY_SECONDS
                _settle(parcel, kafka.KafkaUnavailableError(refusal))
            except Exception as error:
                self._failed = self._producer
                _settle(parcel, error)
        self._disconnect()

    def _send(self, parcel: _Parcel) -> None:
        # A producer that gave up on a record may be left with a gap in its sequence numbers.
        if self._producer is self._failed:
            self._disconnect()
        if self._creates and parcel.topic not in self._topics:
            kafka.ensure_topics(self._settings, parcel.topic)
            self._topics.add(parcel.topic)
        if not self._producer:
            patience = max(round(self._timeout * 1000), 1000)
            self._producer = kafka.producer(
                self._settings,
                max_block_ms=patience,
                request_timeout_ms=patience // 2,
                delivery_timeout_ms=patience,
            )
        if parcel.outcome.cancelled():
            return
        producer = self._producer

        def fail(error: Exception) -> None:
            self._failed = producer
            _settle(parcel, error)

        topic, confirmed = self._settings.kafka.topic(parcel.topic), itertools.count(1)

        def confirm(_: object) -> None:
            if next(confirmed) == len(parcel.records):
                _settle(parcel, None)

        for key, value in parcel.records:
            sent = producer.send(topic, value, key, partition=parcel.partition)
            sent.add_callback(confirm).add_errback(fail)

    def _disconnect(self) -> None:
        producer, self._producer, self._topics = self._producer, None, set()
        if producer:
            kafka.abandon(producer)


def _settle(parcel: _Parcel, error: Exception | None) -> None:
    with suppress(InvalidStateError):  # its sender has stopped waiting
        if error:
            parcel.outcome.set_exception(error)
        else:
            parcel.outcome.set_result(None)
