"""Sending changes."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import msgspec
from kafka.errors import KafkaError

from freshrank.schemas.changes import AdChange, ProfileChange
from freshrank.schemas.errors import UserError
from freshrank.schemas.settings import Settings
from freshrank.stores import kafka
from freshrank.stores.changes.parsing import PARSERS

Change = AdChange | ProfileChange
_RECORD_BYTES = 200_000


def change_records(changes: Iterable[Change]) -> Iterator[tuple[str, bytes]]:
    """Topic names, and records of many lines. Raises UserError at a line that would be refused."""
    for kind, own in groupby(changes, type):
        topic = "catalog" if kind is AdChange else "profiles"
        for record in _packed(map(msgspec.json.encode, own)):
            for reject in PARSERS[topic]([record]).rejects:
                line = reject.value[:200].decode(errors="replace")
                raise UserError(f"Bad change: {reject.reason}, in {line}")
            yield topic, record


def publish_changes(settings: Settings, changes: Iterable[Change]) -> int:
    """Sends the changes in order, or none if one is bad. Gives their number once Kafka has them."""
    records = list(change_records(changes))
    try:
        kafka.ensure_topics(settings, *PARSERS)
        with kafka.sending(settings) as producer:
            # One at a time, so that a failure leaves no gap before a later change.
            for topic, record in records:
                producer.send(settings.kafka.topic(topic), record, partition=0).get()
    except KafkaError as error:
        raise kafka.KafkaUnavailableError(
            f"Kafka may not have taken every change ({error}). It is safe to send them again."
        ) from error
    return sum(1 + record.count(b"\n") for _, record in records)


def _packed(lines: Iterable[bytes]) -> Iterator[bytes]:
    record = bytearray()
    for line in lines:
        if record and len(record) + len(line) > _RECORD_BYTES:
            yield bytes(record)
            record.clear()
        record += b"\n" + line if record else line
    if record:
        yield bytes(record)
