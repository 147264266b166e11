"""Reads the topics of notices: dead letters, their marks, or erasures."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import msgspec

from freshrank.schemas.messages import DeadLetter, Erasure, Resent
from freshrank.stores import kafka

_log = logging.getLogger(__name__)
Notice = TypeVar("Notice", DeadLetter, Erasure, Resent)


def read_notices(
    reader: Any, topic: kafka.TopicInfo, kind: type[Notice]
) -> Iterator[tuple[int, Notice]]:
    """Each notice between the topic's `first` and `end`, after its offset."""
    for partition, (first, end) in enumerate(zip(topic.first, topic.end, strict=True)):
        if first < end:
            records = kafka.read_range(reader, topic.name, partition, first, end)
            for record, notice in decode_notices(records, kind):
                yield record.offset, notice


def decode_notices(records: Iterable[Any], kind: type[Notice]) -> Iterator[tuple[Any, Notice]]:
    """Each notice after its record. Anyone may write to a topic, so the rest is passed over."""
    decode, warned = msgspec.json.Decoder(kind).decode, False
    for record in records:
        try:
            notice = decode(record.value or b"")
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            if not warned:
                _log.warning(
                    "Passing over unreadable records of %s, as at offset %d: %r",
                    *(record.topic, record.offset, str(error)[:200]),
                )
            warned = True
        else:
            yield record, notice
