"""Calls over Kafka. A request's record key comes back on its answer, and is what matches them."""

import asyncio
import itertools
import logging
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import closing, suppress
from functools import partial
from typing import Any

import msgspec
from kafka import TopicPartition

from freshrank.schemas.errors import UserError
from freshrank.schemas.messages import Response
from freshrank.schemas.settings import Settings
from freshrank.schemas.settings.services import KafkaSettings
from freshrank.serving.client.errors import RefusedError, UnavailableError
from freshrank.serving.publisher import Publisher, as_records
from freshrank.stores import kafka
from freshrank.stores.deployment import MissingTopicError, NoDeploymentError, require_deployment

log = logging.getLogger(__name__)
_LOOK_SECONDS = 1
_decode = msgspec.json.Decoder(Response).decode


class OverTopics:
    def __init__(self, own: KafkaSettings, timeout: float) -> None:
        if not own.bootstrap:
            raise RefusedError("Set `bootstrap` to Kafka's address. `freshrank status` shows it.")
        self._settings, self._timeout = Settings(kafka=own), timeout
        self._publisher = Publisher(self._settings, timeout, creates=False)
        self._name, self._numbers = secrets.token_hex(12).encode(), itertools.count()
        self._waiting: dict[bytes, Future[Response]] = {}
        self._found: dict[tuple[str, ...], Future[None]] = {}
        self._listening: Future[None] | None = None
        self._closed = threading.Event()
        self.cure = f"Check that Kafka runs at {own.bootstrap}, and `freshrank serve` too."

    async def ask(self, requests: Sequence[bytes]) -> list[Response]:
        await self._find("requests", "responses")
        # Without a position in the responses, an answer could come before we listen.
        listening = self._listening = _kept_or_started(self._listening, "responses", self._read)
        await asyncio.wrap_future(listening)
        keys = [b"%s-%d" % (self._name, next(self._numbers)) for _ in requests]
        answers = {key: Future[Response]() for key in keys}
        self._waiting.update(answers)
        try:
            await self._publish("requests", list(zip(keys, requests, strict=True)))
            return [await asyncio.wrap_future(answer) for answer in answers.values()]
        finally:
            for key in keys:
                self._waiting.pop(key, None)

    async def send(self, topic: str, messages: Sequence[bytes], users: Sequence[object]) -> None:
        await self._find(topic)
        await self._publish(topic, as_records(topic, users, messages))

    async def close(self) -> None:
        self._closed.set()
        self._publisher.close()

    async def _publish(self, topic: str, records: list[tuple[bytes, bytes]]) -> None:
        try:
            await self._publisher.publish(topic, records)
        except UserError as error:
            raise UnavailableError(str(error)) from None

    async def _find(self, *topics: str) -> None:
        """A client creates no topic: its prefix may be mistyped, and its partitions a default."""
        look = partial(self._look, topics)
        found = self._found[topics] = _kept_or_started(self._found.get(topics), "topics", look)
        if found.done() and not found.exception():
            return
        try:
            await asyncio.wrap_future(found)
        except Exception as error:  # each call needs its own error, to hold its `undelivered`
            kind = RefusedError if isinstance(error, NoDeploymentError) else UnavailableError
            raise kind(str(error)) from None

    def _look(self, topics: Sequence[str], found: Future[None]) -> None:
        # It gives up before the call does, so that the call can name the topic.
        deadline = time.monotonic() + self._timeout - 2 * _LOOK_SECONDS
        while not found.done():
            try:
                require_deployment(self._settings, topics)
                found.set_result(None)
            except Exception as error:
                # A worker that is still starting has created only some of the topics.
                may_come = isinstance(error, MissingTopicError) and time.monotonic() < deadline
                if not may_come or self._closed.wait(_LOOK_SECONDS):
                    found.set_exception(error)

    def _read(self, listening: Future[None]) -> None:
        topic = self._settings.kafka.topic("responses")
        try:
            options = {"auto_offset_reset": "earliest", "metadata_max_age_ms": 5000, **kafka.PROMPT}
            with closing(kafka.consumer(self._settings, **options)) as consumer:
                _assign_all(consumer, topic)
                for place, end in consumer.end_offsets(list(consumer.assignment())).items():
                    consumer.seek(place, end)
                listening.set_result(None)
                while not self._closed.is_set():
                    self._hear(consumer, topic)
        except Exception as error:  # whatever went wrong, the next call starts anew
            if listening.done():
                self._listening = None
                log.warning("Stopped reading %s until the next call: %s", topic, error)
            else:
                listening.set_exception(UnavailableError(f"Cannot read {topic}: {error}"))

    def _hear(self, consumer: Any, topic: str) -> None:
        for records in consumer.poll(timeout_ms=200).values():
            for record in records:
                # Others' answers, repeated ones and late ones find nobody waiting.
                if answer := self._waiting.get(record.key):
                    with suppress(InvalidStateError, msgspec.DecodeError):
                        answer.set_result(_decode(record.value or b""))
        _assign_all(consumer, topic)


def _kept_or_started(
    outcome: Future[None] | None, name: str, work: Callable[[Future[None]], None]
) -> Future[None]:
    """The outcome that all calls share. If there is none, or it failed, a thread works anew."""
    if not outcome or (outcome.done() and outcome.exception()):
        outcome = Future()
        outcome.set_running_or_notify_cancel()  # so that no one caller can cancel it
        threading.Thread(None, work, name, (outcome,), daemon=True).start()
    return outcome


def _assign_all(consumer: Any, topic: str) -> None:
    """A partition that is added later is read from its start."""
    numbers, known = consumer.partitions_for_topic(topic), consumer.assignment()
    if len(numbers) > len(known):
        positions = {place: consumer.position(place) for place in known}
        consumer.assign([TopicPartition(topic, number) for number in numbers])
        for place, position in positions.items():
            consumer.seek(place, position)
