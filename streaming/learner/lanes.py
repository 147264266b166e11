"""Reads many partitions as one stream, in about the order that their records were sent.

A backlog read one topic at a time would push answers out of the join table before their feedback.
"""

import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any

from kafka import TopicPartition
from kafka.errors import KafkaTimeoutError

from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.ledger import Lane

TOPICS = ("erasures", "served", "feedback")
_POLL_RECORDS, _PATIENCE_SECONDS = 20_000, 30
_offset, _sent = attrgetter("offset"), attrgetter("timestamp")
READER = {"auto_offset_reset": "none", "fetch_max_wait_ms": 20, "max_poll_records": _POLL_RECORDS}


class TopicsChanged(Exception):
    """The lanes must be found anew."""


@dataclass(eq=False)
class Cursor:
    """How far one lane has been read."""

    kind: str  # one of TOPICS
    lane: Lane
    first: int
    end: int  # when it was last looked at
    offset: int = 0  # all before it has been handed out
    fetched: list[Any] = field(default_factory=list)

    @cached_property
    def place(self) -> TopicPartition:
        return TopicPartition(self.lane.topic, self.lane.partition)


Step = list[tuple[Cursor, list[Any]]]


class Lanes:
    def __init__(self, settings: Settings, admin: Any, reader: Any) -> None:
        self._admin, self._reader = admin, reader
        topics = dict(zip(TOPICS, kafka.our_topics(admin, settings, *TOPICS), strict=True))
        self._shape = {it.name: (it.id, len(it.end)) for it in topics.values()}
        cursors = [
            Cursor(kind, Lane(topic.name, topic.id, partition), first, end)
            for kind, topic in topics.items()
            for partition, (first, end) in enumerate(zip(topic.first, topic.end, strict=True))
        ]
        self._by_place = {cursor.place: cursor for cursor in cursors}
        self.erasures = [cursor for cursor in cursors if cursor.kind == "erasures"]
        self.joined = [cursor for cursor in cursors if cursor.kind != "erasures"]
        reader.assign(list(self._by_place))
        for cursor in cursors:
            self.seek(cursor, cursor.first)

    def seek(self, cursor: Cursor, offset: int) -> None:
        cursor.offset = offset
        self._reader.seek(cursor.place, offset)

    def offsets(self) -> dict[str, int]:
        return {cursor.lane.name: cursor.offset for cursor in self.joined}

    def lag(self) -> int:
        return sum(cursor.end - cursor.offset for cursor in self.joined)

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

    def steps(self, goals: dict[Cursor, int]) -> Iterator[Step]:
        """Some records of some lanes at a time, until each lane has reached its goal."""
        while behind := [cursor for cursor, goal in goals.items() if cursor.offset < goal]:
            self._fetch(behind, goals)
            ready = {
                cursor: bisect_left(cursor.fetched, goals[cursor], key=_offset) for cursor in behind
            }
            # Nothing may pass the last fetched record of a lane that has more to come.
            short = [
                cursor for cursor in behind if self._reader.position(cursor.place) < goals[cursor]
            ]
            slowest = min(short, key=lambda cursor: cursor.fetched[-1].timestamp, default=None)
            horizon = slowest.fetched[-1].timestamp if slowest else None
            step = []
            for cursor, count in ready.items():
                if horizon is not None and cursor is not slowest:
                    count = bisect_right(cursor.fetched, horizon, hi=count, key=_sent)
                taken, cursor.fetched = cursor.fetched[:count], cursor.fetched[count:]
                if count == ready[cursor] and cursor not in short:
                    cursor.offset = goals[cursor]  # past any transaction markers
                elif taken:
                    cursor.offset = taken[-1].offset + 1
                if taken:
                    step.append((cursor, taken))
            yield step

    def _fetch(self, cursors: list[Cursor], goals: dict[Cursor, int]) -> None:
        """Until each of them has a record in hand, or none to come before its goal."""
        reader, deadline = self._reader, time.monotonic() + _PATIENCE_SECONDS
        while wanted := {
            cursor.place
            for cursor in cursors
            if not cursor.fetched and reader.position(cursor.place) < goals[cursor]
        }:
            reader.pause(*self._by_place.keys() - wanted)
            reader.resume(*wanted)
            polled = reader.poll(kafka.CATCH_UP_POLL_MS)
            for place, records in polled.items():
                self._by_place[place].fetched += records
            if not polled and time.monotonic() > deadline:
                raise KafkaTimeoutError(f"{min(wanted).topic} gives no records")
