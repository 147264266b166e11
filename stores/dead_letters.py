"""Reading dead letters, and sending their lines again."""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import Any

import msgspec
from kafka import OffsetAndMetadata, TopicPartition

from freshrank.schemas.messages import DeadLetter
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka

_Origin = tuple[str, int, int, int]


def open_letters(settings: Settings) -> Iterator[DeadLetter]:
    """Each dead line that has not been sent again, once."""
    with closing(_reader(settings)) as reader:
        yield from _open_letters(settings, reader, {})


def resend(settings: Settings) -> tuple[int, int]:
    """Sends every open letter back to its topic. Gives how many, and how many were cut short."""
    ends: dict[Any, Any] = {}
    with closing(_reader(settings)) as reader, closing(kafka.producer(settings)) as producer:
        letters = list(_open_letters(settings, reader, ends))
        # The topic comes from the settings, so that a forged letter cannot name another.
        own = {settings.kafka.topic(name) for name in kafka.STREAMED}
        whole = [letter for letter in letters if letter.topic in own and not letter.truncated]
        for sent in [producer.send(letter.topic, letter.value) for letter in whole]:
            sent.get()
        reader.commit(ends)
    return len(whole), len(letters) - len(whole)


def _reader(settings: Settings) -> Any:
    kafka.ensure_topics(settings)
    return kafka.consumer(settings, group_id=settings.kafka.topic("resent"), fetch_max_wait_ms=10)


def _open_letters(settings: Settings, reader: Any, ends: dict[Any, Any]) -> Iterable[DeadLetter]:
    """A retry or a rebuild writes a letter again, so letters are told apart by their origin."""
    with kafka.admin(settings) as admin:
        topic = kafka.topic_info(admin, settings.kafka.topic("dead-letters"))
    seen: set[_Origin] = set()
    waiting: dict[_Origin, DeadLetter] = {}
    for partition, (first, end) in enumerate(zip(topic.first, topic.end, strict=True)):
        place = TopicPartition(topic.name, partition)
        resent, ends[place] = reader.committed(place) or 0, OffsetAndMetadata(end, "", -1)
        for record in kafka.read_range(reader, topic.name, partition, first, end):
            with suppress(msgspec.DecodeError, ValueError, RecursionError):
                letter = msgspec.json.decode(record.value or b"", type=DeadLetter)
                origin = (letter.topic_id, letter.partition, letter.offset, letter.line)
                if record.offset < resent:
                    seen.add(origin)
                else:
                    waiting[origin] = letter
    return [waiting[origin] for origin in sorted(waiting.keys() - seen)]
