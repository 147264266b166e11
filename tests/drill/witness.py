"""The drill's own copy of the events and responses topics, which outlives what Kafka deletes."""

from array import array
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from freshrank.producers.replay.checkpoint import HEADER
from freshrank.schemas.messages import Response
from freshrank.stores import kafka
from freshrank.stores.ledger import lane_name


@dataclass
class Lane:
    """The events of one partition of one incarnation of the topic, in columns."""

    incarnation: str
    end: int = 0
    lines: list[bytes] = field(default_factory=list)
    offsets: array = field(default_factory=lambda: array("q"))
    users: array = field(default_factory=lambda: array("q"))
    lost: bytearray = field(default_factory=bytearray)  # 1: a fault deleted it before it counted


class Answer(NamedTuple):
    at: float
    response: Response


class Witness:
    def __init__(self, settings, admin):
        self._settings, self._admin = settings, admin
        self._reader = self._new_reader()
        self._responses_read = defaultdict(int)
        self.lanes = {}  # oldest first
        self.answers = defaultdict(list)  # by request id
        self.replayed_at = []  # when each of the replay's records was sent

    def _new_reader(self):
        return kafka.consumer(self._settings, auto_offset_reset="none", fetch_max_wait_ms=10)

    def events_topic(self):
        return kafka.topic_info(self._admin, self._settings.kafka.topic("events"))

    def read_events(self):
        topic = self.events_topic()
        for partition, end in enumerate(topic.end):
            name = lane_name(topic.name, topic.id, partition)
            if name not in self.lanes:
                self.lanes[name] = Lane(topic.id)
                self._reader.close()
                self._reader = self._new_reader()
            lane = self.lanes[name]
            for record in kafka.read_range(self._reader, topic.name, partition, lane.end, end):
                for line in record.value.splitlines():
                    lane.lines.append(line)
                    lane.offsets.append(record.offset)
                    lane.users.append(msgspec.json.decode(line)["user"])
                    lane.lost.append(0)
                if any(name == HEADER for name, _ in record.headers):
                    self.replayed_at.append(record.timestamp / 1000)
                lane.end = record.offset + 1
        return topic

    def read_answers(self):
        topic = kafka.topic_info(self._admin, self._settings.kafka.topic("responses"))
        for partition, end in enumerate(topic.end):
            start = self._responses_read[partition]
            for record in kafka.read_range(self._reader, topic.name, partition, start, end):
                response = msgspec.json.decode(record.value, type=Response)
                self.answers[response.id].append(Answer(record.timestamp / 1000, response))
                self._responses_read[partition] = record.offset + 1
        return self.answers

    def answers_since(self, load, since):
        """Each answer so far to a request that was sent after `since`, with that request."""
        self.read_answers()
        for id_ in reversed(range(len(load.asked))):
            if (asked := load.asked[id_]).at < since:
                return
            yield from ((asked, answer) for answer in self.answers.get(id_, ()))

    def first_answers(self, load, since, ranked):
        first = {}
        for asked, (at, response) in self.answers_since(load, since):
            if not (ranked and response.fallback == "state-unavailable"):
                first[asked.partition] = min(at, first.get(asked.partition, at))
        return len(first) == load.request_partitions and max(first.values())

    def close(self):
        self._reader.close()
