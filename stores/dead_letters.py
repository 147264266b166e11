"""Reading dead letters, and sending their lines again."""

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, TypeVar

import msgspec

from freshrank.schemas.messages import DeadLetter, Resent
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka

Message = TypeVar("Message", DeadLetter, Resent)


def open_letters(settings: Settings) -> list[DeadLetter]:
    """Each dead line that has not been sent again, once: a retry or a rebuild repeats letters."""
    kafka.ensure_topics(settings)
    reader = kafka.consumer(settings, fetch_max_wait_ms=10)
    with closing(reader), kafka.admin(settings) as admin:
        letters = _read(admin, reader, settings.kafka.topic("dead-letters"), DeadLetter)
        by_origin = {_origin(letter): letter for letter in letters}
        waiting = by_origin.keys() - resent_lines(admin, reader, settings)
    return [by_origin[origin] for origin in sorted(waiting)]


def resent_lines(admin: Any, reader: Any, settings: Settings) -> set[Resent]:
    return set(_read(admin, reader, settings.kafka.topic("resent"), Resent))


def resend(settings: Settings) -> tuple[int, int]:
    """Sends every open letter back to its topic. Gives how many, and how many were cut short."""
    letters = open_letters(settings)
    # The topic comes from the settings, so that a forged letter cannot name another.
    own = {settings.kafka.topic(name) for name in kafka.STREAMED}
    copies = [(it.topic, it.value) for it in letters if it.topic in own and not it.truncated]
    marks = [(settings.kafka.topic("resent"), msgspec.json.encode(_origin(it))) for it in letters]
    with closing(kafka.producer(settings)) as producer:
        for records in (copies, marks):
            for sent in [producer.send(topic, value) for topic, value in records]:
                sent.get()
    return len(copies), len(letters) - len(copies)


def _origin(letter: DeadLetter) -> Resent:
    return Resent(letter.topic_id, letter.partition, letter.offset, letter.line)


def _read(admin: Any, reader: Any, name: str, kind: type[Message]) -> Iterator[Message]:
    topic = kafka.topic_info(admin, name)
    for partition, (first, end) in enumerate(zip(topic.first, topic.end, strict=True)):
        for record in kafka.read_range(reader, name, partition, first, end) if first < end else ():
            with suppress(msgspec.DecodeError, ValueError, RecursionError):
                yield msgspec.json.decode(record.value or b"", type=kind)
