"""Reads many partitions as one stream, in about the order that their records were sent.

A backlog read one topic at a time would push answers out of the join table before their feedback.
"""

import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

from kafka import TopicPartition
from kafka.errors import KafkaTimeoutError

from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.ledger import lane_name

TOPICS = ("erasures", "served", "feedback")
_POLL_RECORDS, _PATIENCE_SECONDS = 20_000, 30
_offset, _sent = attrgetter("offset"), attrgetter("timestamp")
READER = {"auto_offset_reset": "none", "fetch_max_wait_ms": 20, "max_poll_records": _POLL_RECORDS}


class TopicsChanged(Exception):
    """The lanes must be found anew."""


@dataclass(eq=False)
class Lane:
    kind: str  # one of TOPICS
    topic_id: str
    place: TopicPartition
    first: int
    end: int  # when it was last looked at
    offset: int = 0  # all before it has been handed out
    fetched: list[Any] = field(default_factory=list)

    @property
    def name(self) -> str:
        return lane_name(self.place.topic, self.topic_id, self.place.partition)


Step = list[tuple[Lane, list[Any]]]


class Lanes:
    def __init__(self, settings: Settings, admin: Any, reader: Any) -> None:
        self._admin, self._reader = admin, reader
        topics = {kind: kafka.topic_info(admin, settings.kafka.topic(kind)) for kind in TOPICS}
        self._shape = {it.name: (it.id, len(it.end)) for it in topics.values()}
        lanes = [
            Lane(kind, topic.id, TopicPartition(topic.name, partition), first, end)
            for kind, topic in topics.items()
            for partition, (first, end) in enumerate(zip(topic.first, topic.end, strict=True))
        ]
        self._by_place = {lane.place: lane for lane in lanes}
        self.erasures = [lane for lane in lanes if lane.kind == "erasures"]
        self.joined = [lane for lane in lanes if lane.kind != "erasures"]
        reader.assign(list(self._by_place))
        for lane in lanes:
            self.seek(lane, lane.first)

    def seek(self, lane: Lane, offset: int) -> None:
        lane.offset = offset
        self._reader.seek(lane.place, offset)

    def offsets(self) -> dict[str, int]:
        return {lane.name: lane.offset for lane in self.joined}

    def lag(self) -> int:
        return sum(lane.end - lane.offset for lane in self.joined)

    def look(self) -> None:
        """Finds where each lane ends now."""
        for place, end in self._reader.end_offsets(list(self._by_place), 5000).items():
            if end < self._by_place[place].offset:
                raise TopicsChanged(f"{place.topic} has lost its latest records")
            self._by_place[place].end = end

    def check(self) -> None:
        for topic in self._admin.describe_topics(list(self._shape)):
            if (str(topic["topic_id"]), len(topic["partitions"])) != self._shape[topic["name"]]:
                raise TopicsChanged(f"{topic['name']} was recreated, or has more partitions")

    def steps(self, goals: dict[Lane, int]) -> Iterator[Step]:
        """Some records of some lanes at a time, until each lane has reached its goal."""
        while behind := [lane for lane, goal in goals.items() if lane.offset < goal]:
            self._fetch(behind, goals)
            ready = {lane: bisect_left(lane.fetched, goals[lane], key=_offset) for lane in behind}
            # Nothing may pass the last fetched record of a lane that has more to come.
            short = [lane for lane in behind if self._reader.position(lane.place) < goals[lane]]
            slowest = min(short, key=lambda lane: lane.fetched[-1].timestamp, default=None)
            horizon = slowest.fetched[-1].timestamp if slowest else None
            step = []
            for lane, count in ready.items():
                if horizon is not None and lane is not slowest:
                    count = bisect_right(lane.fetched, horizon, hi=count, key=_sent)
                taken, lane.fetched = lane.fetched[:count], lane.fetched[count:]
                if count == ready[lane] and lane not in short:
                    lane.offset = goals[lane]  # past any transaction markers
                elif taken:
                    lane.offset = taken[-1].offset + 1
                if taken:
                    step.append((lane, taken))
            yield step

    def _fetch(self, lanes: list[Lane], goals: dict[Lane, int]) -> None:
        """Until each of them has a record in hand, or none to come before its goal."""
        reader, deadline = self._reader, time.monotonic() + _PATIENCE_SECONDS
        while wanted := {
            lane.place
            for lane in lanes
            if not lane.fetched and reader.position(lane.place) < goals[lane]
        }:
            reader.pause(*self._by_place.keys() - wanted)
            reader.resume(*wanted)
            polled = reader.poll(timeout_ms=50)
            for place, records in polled.items():
                self._by_place[place].fetched += records
            if not polled and time.monotonic() > deadline:
                raise KafkaTimeoutError(f"{min(wanted).topic} gives no records")
