"""Reads one of the small topics whole: dead letters, their marks, or erasures."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from freshrank.schemas.messages import DeadLetter, Erasure, Resent
from freshrank.stores import kafka

Notice = TypeVar("Notice", DeadLetter, Erasure, Resent)


def read_notices(
    reader: Any, topic: kafka.TopicInfo, kind: type[Notice]
) -> Iterator[tuple[int, Notice]]:
    """Each notice after its offset. Anyone may write to a topic, so the rest is passed over."""
    for partition, (first, end) in enumerate(zip(topic.first, topic.end, strict=True)):
        records = kafka.read_range(reader, topic.name, partition, first, end) if first < end else ()
        for record in records:
            with suppress(msgspec.DecodeError, ValueError, RecursionError):
                yield record.offset, msgspec.json.decode(record.value or b"", type=kind)
