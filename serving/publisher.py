"""Sends records to Kafka from an event loop, which it never blocks."""

import asyncio
import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NamedTuple

from kafka.errors import KafkaError

from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka

_RETRY_SECONDS = 1.0  # how long a failure to connect stands for the records after it


class _Record(NamedTuple):
    topic: str
    value: bytes
    key: bytes
    outcome: Future[None]


class Publisher:
    """Connects when it is first used, and again after a failure."""

    def __init__(self, settings: Settings, timeout: float) -> None:
        self._settings, self._timeout = settings, timeout
        self._waiting = SimpleQueue[_Record | None]()
        self._producer: Any = None
        self._failed: Any = None  # the producer that last lost a record
        self._topics: set[str] = set()
        threading.Thread(None, self._run, "publisher", daemon=True).start()

    async def publish(self, topic: str, value: bytes, key: bytes) -> None:
        """Returns once Kafka has the record. After an error, it may or may not arrive."""
        record = _Record(topic, value, key, Future())
        self._waiting.put(record)
        try:
            async with asyncio.timeout(self._timeout):
                await asyncio.wrap_future(record.outcome)
        except (TimeoutError, KafkaError) as error:
            cause = str(error) or f"no word in {self._timeout:g} s"
            raise kafka.KafkaUnavailableError(
                f"Kafka did not confirm delivery ({cause}). Check that it runs, and send again."
            ) from None

    def close(self) -> None:
        self._waiting.put(None)

    def _run(self) -> None:
        refusal, retry_at = "", 0.0
        while record := self._waiting.get():
            if record.outcome.cancelled():
                continue
            if time.monotonic() < retry_at:
                _settle(record, kafka.KafkaUnavailableError(refusal))
                continue
            try:
                self._send(record)
            except UserError as error:
                refusal, retry_at = str(error), time.monotonic() + _RETRY_SECONDS
                _settle(record, kafka.KafkaUnavailableError(refusal))
            except Exception as error:
                _settle(record, error)
        self._disconnect()

    def _send(self, record: _Record) -> None:
        # A producer that gave up on a record may be left with a gap in its sequence numbers.
        if self._producer is self._failed:
            self._disconnect()
        if record.topic not in self._topics:
            kafka.ensure_topics(self._settings, record.topic)
            self._topics.add(record.topic)
        if not self._producer:
            patience = max(round(self._timeout * 1000), 1000)
            self._producer = kafka.producer(
                self._settings,
                max_block_ms=patience,
                request_timeout_ms=patience // 2,
                delivery_timeout_ms=patience,
            )
        if record.outcome.cancelled():
            return
        producer = self._producer

        def fail(error: Exception) -> None:
            self._failed = producer
            _settle(record, error)

        sent = producer.send(self._settings.kafka.topic(record.topic), record.value, record.key)
        sent.add_callback(lambda _: _settle(record, None))
        sent.add_errback(fail)

    def _disconnect(self) -> None:
        producer, self._producer, self._topics = self._producer, None, set()
        if producer:
            with suppress(KafkaError):
                producer.close(timeout=1)


def _settle(record: _Record, error: Exception | None) -> None:
    with suppress(InvalidStateError):  # its sender has stopped waiting
        if error:
            record.outcome.set_exception(error)
        else:
            record.outcome.set_result(None)
