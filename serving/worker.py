"""Answers the request topic, as one member of a consumer group."""

import gc
import logging
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import msgspec
from kafka import ConsumerRebalanceListener, OffsetAndMetadata
from kafka.errors import KafkaError

from freshrank.schemas.messages import Request, Response
from freshrank.schemas.settings import Settings
from freshrank.serving.metrics import ERRORS, TOPIC_WAIT_SECONDS, Answer
from freshrank.serving.requests import read_request
from freshrank.stores import kafka

log = logging.getLogger(__name__)

_Polled = dict[Any, list[Any]]  # records by partition
_OVERLAP_FROM = 200
_COMMIT_SECONDS = 0.5
_PARTING_SECONDS = 2  # for each step of stopping, while Kafka is away
_MAX_UNDELIVERED = 20_000
_MAX_KEY_BYTES = 1024


class _Sent(NamedTuple):
    """The answers to consecutive requests of one partition."""

    place: Any
    end: int
    futures: list[Any]


class _Outbox(ConsumerRebalanceListener):  # type: ignore[misc]
    """Commits a request's offset only once its answer, and every earlier one, is delivered."""

    def __init__(self, consumer: Any, on_ready: Callable[[], None]) -> None:
        self._consumer, self._on_ready = consumer, on_ready
        self._sent: deque[_Sent] = deque()
        self._undelivered, self._committed_at = 0, 0.0
        self._offsets: dict[Any, Any] = {}
        self.turn = 0  # rises whenever the partitions are taken away

    def add(self, sent: _Sent, turn: int) -> None:
        """An earlier turn's offset may be another worker's now, or lie past an unsure answer."""
        if turn == self.turn:
            self._sent.append(sent)
            self._undelivered += len(sent.futures)

    def settle(self, limit: int = _MAX_UNDELIVERED, timeout: float | None = None) -> None:
        """Takes note of deliveries, and waits while more than `limit` are open."""
        while self._sent and (self._undelivered > limit or self._sent[0].futures[-1].is_done):
            sent = self._sent.popleft()
            for future in sent.futures:
                if not future.succeeded():
                    future.get(timeout)
            self._undelivered -= len(sent.futures)
            self._offsets[sent.place] = OffsetAndMetadata(sent.end, "", -1)

    def commit_when_due(self) -> None:
        if self._offsets and time.monotonic() - self._committed_at > _COMMIT_SECONDS:
            self._consumer.commit_async(self._offsets)
            self._offsets, self._committed_at = {}, time.monotonic()

    def commit_all(self) -> None:
        # If this fails, the partitions' next owner only repeats some answers.
        with suppress(KafkaError):
            self.settle(0, _PARTING_SECONDS)
            self._consumer.commit(self._offsets, timeout_ms=_PARTING_SECONDS * 1000)

    def on_partitions_revoked(self, revoked: Any) -> None:
        # This runs on the client's network thread, during `poll`, so it cannot wait to commit.
        self._sent.clear()
        self._offsets, self._undelivered, self.turn = {}, 0, self.turn + 1

    def on_partitions_assigned(self, assigned: Any) -> None:
        self._on_ready()


def serve_topic(
    settings: Settings,
    answer: Answer,
    on_ready: Callable[[], None],
    stopping: Callable[[], bool] = lambda: False,
) -> None:
    """Runs until it is interrupted or `stopping`. Outlasts Kafka's outages once it has started."""
    kafka.ensure_topics(settings)
    # Full collections would walk numba's heap, and threads would wait 5 ms for each other.
    gc.freeze()
    sys.setswitchinterval(0.0001)
    while not stopping():
        try:
            _consume(settings, answer, on_ready, stopping)
        except (KafkaError, kafka.KafkaUnavailableError) as error:
            log.warning("Going back to the last delivered answer, after: %s", error)
            time.sleep(1)


def _consume(
    settings: Settings, answer: Answer, on_ready: Callable[[], None], stopping: Callable[[], bool]
) -> None:
    kafka.ensure_topics(settings, "requests", "responses")
    topic, encode = settings.kafka.topic("responses"), msgspec.json.Encoder().encode
    with (
        # Clients drop a repeated answer, so the cost of idempotence would buy nothing.
        kafka.sending(settings, enable_idempotence=False, acks="all") as producer,
        _joining(settings) as consumer,
        ThreadPoolExecutor(1) as ranking,
    ):
        outbox, partitions = _Outbox(consumer, on_ready), len(producer.partitions_for(topic))

        def send(polled: _Polled, turn: int, responses: Iterator[Response]) -> None:
            for place, records in polled.items():
                partition = place.partition % partitions
                futures = [
                    producer.send(topic, encode(next(responses)), _key(it), None, partition)
                    for it in records
                ]
                outbox.add(_Sent(place, records[-1].offset + 1, futures), turn)

        consumer.subscribe([settings.kafka.topic("requests")], listener=outbox)
        # Under a backlog, one batch is ranked, free of the GIL, while its neighbours are moved.
        ahead: tuple[_Polled, int, Future[Iterator[Response]]] | None = None
        try:
            while ahead or not stopping():
                _keep_joining(consumer)
                polled = {} if stopping() else consumer.poll(timeout_ms=0 if ahead else 200)
                if polled:
                    oldest = min(records[0].timestamp for records in polled.values()) / 1000
                    TOPIC_WAIT_SECONDS.observe(max(0, time.time() - oldest))
                read = [read_request(it.value) for records in polled.values() for it in records]
                behind, ahead = ahead, None
                if len(read) >= _OVERLAP_FROM:
                    ahead = polled, outbox.turn, ranking.submit(_answer_all, read, answer)
                if behind:
                    send(behind[0], behind[1], behind[2].result())
                if not ahead:
                    send(polled, outbox.turn, _answer_all(read, answer))
                outbox.settle()
                outbox.commit_when_due()
        except KeyboardInterrupt:
            outbox.commit_all()
            raise
        outbox.commit_all()


@contextmanager
def _joining(settings: Settings) -> Iterator[Any]:
    consumer = kafka.consumer(
        settings,
        group_id=settings.kafka.topic("workers"),
        auto_offset_reset="earliest",
        max_poll_records=settings.serve.max_batch,
        # A killed worker holds its partitions for the session's length.
        session_timeout_ms=10_000,
        heartbeat_interval_ms=1000,
        metadata_max_age_ms=10_000,
        **kafka.PROMPT,
    )
    try:
        yield consumer
    finally:
        with suppress(KafkaError):  # or it would take the place of a Ctrl-C
            consumer.close(timeout_ms=_PARTING_SECONDS * 1000)


def _keep_joining(consumer: Any) -> None:
    """Has the next poll finish a rebalance that the last one left open.

    kafka-python 3.0.13 forgets one that a change of metadata began, if a poll times out during it.
    The consumer is then left with no partitions and no heartbeat, for good. Its public API can
    only leave the group, after a wait long enough to tell this from a slow rebalance.
    """
    if consumer._coordinator.rejoining:
        consumer._coordinator.request_rejoin()


def _key(request: Any) -> bytes | None:
    """A response has its request's key, so that a client can pass over others' answers."""
    key: bytes | None = request.key
    return key and key[:_MAX_KEY_BYTES]


def _answer_all(read: list[Request | Response], answer: Answer) -> Iterator[Response]:
    requests = [it for it in read if isinstance(it, Request)]
    if refused := len(read) - len(requests):
        ERRORS.labels("topic", "bad-request").inc(refused)
    answers = iter(answer(requests) if requests else ())
    return (next(answers) if isinstance(it, Request) else it for it in read)
