"""Asks for recommendations through the request and response topics."""

import time
import uuid
from collections.abc import Sequence

import msgspec
from kafka import TopicPartition

from freshrank.schemas.errors import UserError
from freshrank.schemas.messages import Id, Request, Response
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka


class TopicClient:
    def __init__(self, settings: Settings) -> None:
        kafka.ensure_topics(settings)
        self._topic, self._key = settings.kafka.topic("requests"), uuid.uuid4().hex.encode()
        self._producer, self._consumer = kafka.producer(settings), kafka.consumer(settings)
        responses = settings.kafka.topic("responses")
        places = [
            TopicPartition(responses, n) for n in self._consumer.partitions_for_topic(responses)
        ]
        self._consumer.assign(places)
        # Without a position now, an answer could come before we listen.
        for place, end in self._consumer.end_offsets(places).items():
            self._consumer.seek(place, end)

    def recommend(
        self, users: Sequence[Id], n: int = 10, slot: Id | None = None, timeout: float = 30
    ) -> list[Response]:
        requests = [Request(uuid.uuid4().hex, user, slot, n) for user in users]
        for request in requests:
            self._producer.send(self._topic, msgspec.json.encode(request), self._key)
        waiting: set[Id | None] = {request.id for request in requests}
        answers, deadline = dict[Id | None, Response](), time.monotonic() + timeout
        while waiting:
            if time.monotonic() > deadline:
                raise UserError(f"No answer in {timeout:g} s. Is `freshrank serve` running?")
            for records in self._consumer.poll(timeout_ms=100).values():
                for record in records:
                    if record.key == self._key:
                        response = msgspec.json.decode(record.value, type=Response)
                        waiting.discard(response.id)
                        answers.setdefault(response.id, response)
                        deadline = time.monotonic() + timeout
        return [answers[request.id] for request in requests]

    def close(self) -> None:
        self._producer.close()
        self._consumer.close()
